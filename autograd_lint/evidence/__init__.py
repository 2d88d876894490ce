"""This package leads from a traceback or a code object to the line to change. Importing it does not import torch."""
