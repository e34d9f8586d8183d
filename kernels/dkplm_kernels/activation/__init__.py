"""The feed-forward network, with its bias, entity term and activation in one pass."""
