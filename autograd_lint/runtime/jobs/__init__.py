"""Watching a whole program from outside, across its processes, as `run` and pytest do. Importing it loads no torch."""
