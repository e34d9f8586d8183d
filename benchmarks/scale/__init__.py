"""How the builders and the training loop hold up on large inputs and under failures."""
