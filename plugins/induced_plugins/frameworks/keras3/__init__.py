"""Keras 3, on its JAX and PyTorch backends."""
