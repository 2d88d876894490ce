"""Starting every replay of a call from the same state, and leaving the caller's tensors as they were."""
