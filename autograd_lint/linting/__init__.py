"""One text or notebook to its findings and repairs, with `noqa` applied. Every front end of the linter calls this."""
