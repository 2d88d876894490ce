from cli.fixtures import codes, command, findings, flagged, flake8, in_empty_folder  # noqa: F401
