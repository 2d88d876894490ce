"""`--verify`: record calls while the program runs, and put them through the trials when its code is over."""
