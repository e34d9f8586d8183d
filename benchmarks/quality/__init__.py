"""How accurate the models and the linker are, on public data sets."""
