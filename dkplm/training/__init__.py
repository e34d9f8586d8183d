"""The DeepSpeed loop that pre-training and fine-tuning share."""
