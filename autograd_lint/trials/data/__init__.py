"""Tensors as plain data: their values, memory layouts and devices, and how far two of them are apart."""
