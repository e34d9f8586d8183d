"""Fine-tuning tasks. Each has one module, with its reader, its features and its metric."""
