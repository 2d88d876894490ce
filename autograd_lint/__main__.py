"""`python -m autograd_lint` is the same command as `autograd-lint`."""

import os
import sys

# `python -m` puts the working directory first on the path. A linted project's `json.py` must not stand in for ours.
if sys.argv[1:2] != ["run"] and sys.path[:1] == [os.getcwd()]:
    del sys.path[0]

from autograd_lint.cli import main

if __name__ == "__main__":
    sys.exit(main())
