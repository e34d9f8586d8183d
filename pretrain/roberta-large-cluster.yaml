# RoBERTa-large on 32 GPUs: 128 samples of 256 tokens on each, in one pass. Fewer GPUs accumulate to the same batch.
# The rate is the paper's, raised for the larger batch. It has not been tuned.
backbone: FacebookAI/roberta-large
deepspeed_config: zero1
batch_size: 4096
micro_batch_size: 128
lr: 2.0e-4
new_lr: 1.0e-3
warmup: 0.06
epochs: 1
validate_every: 200
valid_samples: 8192
keep: 3
