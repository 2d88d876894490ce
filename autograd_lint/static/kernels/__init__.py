"""This package summarises what a Triton kernel reads, writes and assumes of each argument.

It reads kernels from `ast`.
"""
