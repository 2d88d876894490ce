"""Effect summaries of helper functions, read from `ast`. They choose which calls the abstract interpreter inlines."""
