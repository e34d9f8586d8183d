"""The facts that a model chose: reading them, scoring them and showing them."""
