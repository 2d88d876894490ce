"""This package holds the debug mode's checks, one file for each topic. `registry` says how to declare one."""
