"""Seeing which of the user's statements a replay runs, and which values they compare."""
