"""The fine-tuning job."""
