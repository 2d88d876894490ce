"""This package inspects tensors, the objects that hold them and their graphs, and changes none of them."""
