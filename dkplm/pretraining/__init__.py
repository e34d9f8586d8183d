"""The pre-training job and its objectives."""
