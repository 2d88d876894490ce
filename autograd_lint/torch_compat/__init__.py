"""This package holds the private parts of torch that are in use, and the differences between its versions."""
