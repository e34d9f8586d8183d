"""The fine-tuning job, and several of them compared."""
