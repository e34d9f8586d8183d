# The paper's model and rates for bert-base. Build the shards with the same backbone, --graph-sentences 0,
# and the default 256 tokens and 2 hops. On GPUs the batch grows to keep them busy: the paper's is --batch-size 32.
backbone: google-bert/bert-base-uncased
scorer: paper
objectives: [paper]
deepspeed_config: zero1
lr: 5.0e-5
new_lr: 5.0e-5
epochs: 1
