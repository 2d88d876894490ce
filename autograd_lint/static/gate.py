"""The text gate: most files hold no autograd code, and are passed over without being parsed."""

import re

# Each pattern starts with a literal, which the regex engine finds far faster than an alternation.
_SIGNS = tuple(
    re.compile(pattern)
    for pattern in (
        rb"def +(?:backward|vjp|jvp|setup_context|forward *\(\s*(?:ctx|cls))\b",
        rb"\.(?:apply\b(?<!self\.apply)|forward\(\s*(?:None|ctx)\b)",
        rb"autograd(?:(?<=register_autograd)|\.[Ff]unction\b| +import\b)",
        rb"_make_(?:wrapper_)?subclass",
    )
)
NEW_LEAF = r"requires_grad(?: *= *True|_\()"
GRAD_READ = r"\.grad\b(?!\()"
_NEW_LEAF, _GRAD_READ = re.compile(NEW_LEAF.encode()), re.compile(GRAD_READ.encode())
_INSTANCE_CALLED = re.compile(rb"\b_*[A-Z]\w*\(\)\(")


def may_hold_autograd(data: bytes) -> bool:
    return bool(
        any(sign.search(data) for sign in _SIGNS)
        or (_NEW_LEAF.search(data) and _GRAD_READ.search(data))
        or (b"()(" in data and any(_INSTANCE_CALLED.search(line) for line in data.splitlines() if b"()(" in line))
    )
