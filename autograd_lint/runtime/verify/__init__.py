"""`--verify`: record calls while the program runs, and put them through the trials in the worker process afterwards."""
