"""Looking at tensors, at what holds them and at their graphs, without disturbing any."""
