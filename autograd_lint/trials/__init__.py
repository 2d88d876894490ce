"""Replays of one call -> faults. `gradcheck`, `verify` and `--verify` share them."""
