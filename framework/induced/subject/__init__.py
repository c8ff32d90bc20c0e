"""What is examined, and what is found. Nothing here imports JAX or PyTorch."""
