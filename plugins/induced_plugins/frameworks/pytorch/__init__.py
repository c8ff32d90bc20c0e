"""PyTorch modules, run natively."""
