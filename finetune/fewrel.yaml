# FewRel as relation classification. For the paper's protocol, in which the graph holds some answers, add --keep-asked-facts.
task: relation
batch_size: 16
lr: 2.0e-5
epochs: 10
