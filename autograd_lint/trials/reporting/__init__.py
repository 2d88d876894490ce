"""Turning what a replay showed into a fault's text and lines."""
