"""How fast the kernels, the training step, the loader, prediction and the linker are."""
