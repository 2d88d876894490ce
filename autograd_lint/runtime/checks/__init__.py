"""The debug mode's checks, one file a topic. `registry.py` says how one declares itself."""
