"""The baseline: a file of known findings, which pass while any new one fails. It needs neither torch nor libcst."""
