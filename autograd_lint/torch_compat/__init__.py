"""This package holds the private parts of torch that the debug mode and the trials use, and its differences by version."""
