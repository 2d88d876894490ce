"""Metamorphic testing of one call, shared by `gradcheck`, `verify` and `--verify`.

A trial replays the call with one thing changed that must not matter, and compares the results with a baseline. A
trial may return a pass only for what it has measured; otherwise it raises `Inconclusive` with the reason.
"""
