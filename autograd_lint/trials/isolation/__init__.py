"""Keeping a replay apart from the program, and each replay from the one before."""
