"""This package chooses the files to lint, and gives the findings and repairs of each.

Every front end of the linter calls it.
"""
