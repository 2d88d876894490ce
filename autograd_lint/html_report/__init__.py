"""The page of `--html`: one file with no script, which loads nothing."""
