# roberta-base in two hours of one CPU core. docs/results.md gives its data and scores. It suits shards of sentences.
backbone: FacebookAI/roberta-base
objectives: [mlm, selection, pair, ask]
summary: relations
batch_size: 64
micro_batch_size: 64
lr: 7.0e-5
new_lr: 7.0e-4
warmup: 0.06
steps: 2000
validate_every: 1000
valid_samples: 512
