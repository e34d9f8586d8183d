"""The linear layers of the encoder."""
