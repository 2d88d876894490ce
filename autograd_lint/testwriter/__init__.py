"""`run --write-tests`: a pytest file with a call of `verify` for each Function of a program.

The program's process lists its Functions (`catalogue`). The worker then finds a call for each, as Python source that
it has run itself (`search`). So what the file holds is exactly what was tried.
"""
