"""The search of `--explore`: from a call that was made, derive others, guided by the code's own branches.

`proposals` and `sizes` turn what a call compares into `variants`, and `runner` tries them. `blame` decides whose fault
a failure is, and `shrinking` makes it small. `engine` is the loop, and `remote` runs it in the worker.
"""
