"""Which files to lint, and the findings and repairs of each. Every front end of the linter calls this."""
