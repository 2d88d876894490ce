"""This package indexes a project with `ast`: its files, what names refer to, and where Functions and their
calls are.
"""
