"""This package builds effect summaries of helper functions from `ast`. They choose which calls are inlined."""
