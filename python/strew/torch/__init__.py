"""strew's functions on PyTorch's tensors."""
