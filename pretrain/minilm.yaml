# A small model that picks the fact that a text asks for, trained on a CPU. docs/results.md gives its data and scores.
# It suits shards of single sentences. This backbone has no MLM or NSP head, so those objectives are left out.
backbone: sentence-transformers/all-MiniLM-L6-v2
objectives: [selection, pair, ask]
summary: relations
text_layers: 3
batch_size: 96
micro_batch_size: 96
lr: 2.0e-4
new_lr: 1.0e-3
warmup: 0.06
steps: 3000
validate_every: 1000
valid_samples: 1024
