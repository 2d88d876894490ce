"""The text gate: most files hold no autograd code, and are passed over without being parsed."""

import re

# Each pattern starts with a literal, which the regex engine finds far faster than an alternation.
_SIGNS = tuple(
    re.compile(pattern)
    for pattern in (
        rb"def +(?:backward|vjp|jvp|setup_context|forward *\(\s*(?:ctx|cls))\b",
        rb"\.(?:apply\b(?<!self\.apply)(?<!model\.apply)|forward\(\s*(?:None|ctx)\b)",
        rb"autograd(?:(?<=register_autograd)|\.[Ff]unction\b| +import\b)",
        rb"_make_(?:wrapper_)?subclass",
    )
)
_NEW_LEAF = re.compile(rb"requires_grad(?: *= *True|_\()[^()]*\)(\s*[-+*/@.)\[])?")
_OPERATOR_BEFORE = re.compile(rb"[-+*/@] *[\w.]+\(")
_GRAD_READ = re.compile(rb"\.grad\b(?!\()")
_CALLED_TWICE = re.compile(rb"\(\)\(")
_INSTANCE_CALLED = re.compile(rb"(?<![\w.])_*[A-Z]\w*\(\)\(")


def may_hold_autograd(data: bytes) -> bool:
    return (
        any(sign.search(data) for sign in _SIGNS)
        or may_read_non_leaf_grad(data)
        or (
            _CALLED_TWICE.search(data) is not None
            and any(_INSTANCE_CALLED.search(line) for line in data.splitlines() if b"()(" in line)
        )
    )


def may_read_non_leaf_grad(data: bytes) -> bool:
    """Whether `.grad` is read, and some expression goes on to compute with a leaf that it has just made."""
    for leaf in _NEW_LEAF.finditer(data):
        if leaf[1] or _OPERATOR_BEFORE.search(data, data.rfind(b"\n", 0, leaf.start()) + 1, leaf.start()):
            return _GRAD_READ.search(data) is not None
    return False
