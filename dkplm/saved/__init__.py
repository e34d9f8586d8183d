"""A saved model's settings and files. Nothing here imports torch or transformers."""
