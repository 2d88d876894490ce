"""Tells whether content is the same as before."""

import hashlib


def digest_of(data: bytes) -> str:
    """A warm run is largely this. BLAKE2 is fast on processors without instructions for SHA too."""
    return hashlib.blake2b(data, digest_size=16).hexdigest()
