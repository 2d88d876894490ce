"""This package wraps torch's steps and records each call. It tells observers what happens, and judges nothing."""
