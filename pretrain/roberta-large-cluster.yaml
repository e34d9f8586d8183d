# RoBERTa-large on 32 GPUs: 1,024 samples on each, which is about 55,000 tokens of default shards.
# Fewer GPUs, or longer samples, accumulate to the same batch.
# The rate is the paper's, raised for the larger batch. It has not been tuned.
backbone: FacebookAI/roberta-large
deepspeed_config: zero1
batch_size: 32768
lr: 2.0e-4
new_lr: 1.0e-3
warmup: 0.06
epochs: 1
validate_every: 200
valid_samples: 8192
keep: 3
