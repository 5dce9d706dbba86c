"""Special functions in PyTensor, and running PyTensor on arrays."""
