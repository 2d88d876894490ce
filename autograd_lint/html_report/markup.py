"""Text as HTML. Everything that comes from a user's program passes through here."""

import html
import re

_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: object) -> str:
    """Return text that is safe in an element or a quoted attribute, with control characters spelt out."""
    return html.escape(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text)))


def prose(text: str) -> str:
    """Return a message, with what it has in backquotes set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(text))
