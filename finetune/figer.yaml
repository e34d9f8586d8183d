# FIGER in ERNIE's layout, with the paper's large batch, and ERNIE's link threshold and scorer.
task: typing
link_threshold: 0.3
at_least_one_label: true
batch_size: 1024
lr: 2.0e-5
epochs: 5
