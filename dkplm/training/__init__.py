"""One DeepSpeed loop for pre-training and fine-tuning, with its checkpoints and logs."""
