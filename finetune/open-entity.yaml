# Open Entity in ERNIE's layout, with the paper's rate.
task: typing
link_threshold: 0.3
batch_size: 16
lr: 2.0e-5
epochs: 10
