"""This package is the abstract interpreter.

It walks libcst trees, on all paths at once, and records events for the checks.
"""
