"""Finite differences: compare a gradient with them, and name the cause of one that disagrees."""
