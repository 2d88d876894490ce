"""Finite differences, and the cause of a gradient that disagrees with them."""
