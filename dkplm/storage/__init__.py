"""Runs, checkpoints and model folders. Nothing here imports DeepSpeed."""
