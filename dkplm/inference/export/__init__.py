"""Writes a model for others to use, for PyTorch or for ONNX Runtime."""
