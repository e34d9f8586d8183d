# TACRED, in its own JSON or in ERNIE's layout, with ERNIE's link threshold.
task: relation
link_threshold: 0.4
batch_size: 32
lr: 2.0e-5
epochs: 5
