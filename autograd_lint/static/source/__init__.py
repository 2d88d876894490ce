"""What `ast` tells of a project: its modules, what names refer to, and where Functions and their calls are."""
