"""Checks on a running Function, one file a topic. They look; they never change what they are shown."""
