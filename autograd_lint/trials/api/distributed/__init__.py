"""`verify(..., group=...)`: checking a function that communicates, on all ranks of a process group at once."""
