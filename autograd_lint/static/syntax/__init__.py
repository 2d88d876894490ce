"""This package is the bridge from the `ast` index to libcst. It parses single definitions, and locates their nodes."""
