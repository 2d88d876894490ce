"""Tells whether content is the same as before."""

from xxhash import xxh3_128_hexdigest


def digest_of(data: bytes) -> str:
    """Every run hashes every file. With hashlib, that would be a third of a warm one."""
    return xxh3_128_hexdigest(data)
