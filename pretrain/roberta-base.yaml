# The paper's settings for roberta-base. Build the shards with the same backbone, --graph-sentences 0,
# and the default 256 tokens and 2 hops.
backbone: FacebookAI/roberta-base
scorer: paper
objectives: [paper]
deepspeed_config: zero1
batch_size: 32
lr: 5.0e-5
new_lr: 5.0e-5
epochs: 1
