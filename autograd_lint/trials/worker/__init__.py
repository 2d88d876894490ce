"""The process in which calls are replayed. It is started afresh, and never had the program's files or memory."""
