"""The text gate: most files hold no autograd code, and are passed over without being parsed."""

import re

# Each pattern starts with a literal that is rare in source code, which the regex engine finds fastest.
_SIGNS = tuple(
    re.compile(pattern)
    for pattern in (
        rb"ward(?:(?<=def backward)\b|(?<=def forward) *\(\s*(?:ctx|cls)\b|(?<=\.forward)\(\s*(?:None|ctx)\b)",
        rb"grad(?<=autograd)(?:(?<=register_autograd)|\.[Ff]unction\b| +import (?:\([^)]*|.*)(?:\*|\b[Ff]unction\b))",
        rb"jv?p\b(?:(?<=def jvp)|(?<=def vjp))",
        rb"xt\b(?<=def setup_context)",
    )
)
_APPLY = re.compile(rb"pply\b(?<=\.apply)")
_RECEIVER = re.compile(rb"[\w.]*$")
_SUBCLASS = re.compile(rb"bclass(?:(?<=_make_subclass)|(?<=_make_wrapper_subclass))")
_TRAINABLE = re.compile(rb"requires_grad(?: *= *True|_\()|Parameter\(|nn\.[A-Z]\w*\(|wrap\(")
_NEW_LEAF = re.compile(rb"grad(?<=requires_grad)(?: *= *True|_\()[^()]*\)(\s*[-+*/@.)\[])?")
_OPERATOR_BEFORE = re.compile(rb"[-+*/@] *[\w.]+\(")
_GRAD_READ = re.compile(rb"\.grad\b(?!\()")
_CALLED_TWICE = re.compile(rb"\(\)\(")
_CLASS_NAME = re.compile(rb"_*[A-Z]\w*")
_LONGEST_NAME = 120


def may_hold_autograd(data: bytes) -> bool:
    return (
        any(sign.search(data) for sign in _SIGNS)
        or any(_may_be_function(data, _name_before(data, call.start() - 2)) for call in _APPLY.finditer(data))
        or any(_CLASS_NAME.fullmatch(_name_before(data, call.start())) for call in _CALLED_TWICE.finditer(data))
        or may_read_non_leaf_grad(data)
        or bool(_SUBCLASS.search(data) and _TRAINABLE.search(data))
    )


def may_read_non_leaf_grad(data: bytes) -> bool:
    """Whether `.grad` is read, and some expression goes on to compute with a leaf that it has just made."""
    for leaf in _NEW_LEAF.finditer(data):
        if leaf[1] or _OPERATOR_BEFORE.search(data, data.rfind(b"\n", 0, leaf.start()) + 1, leaf.start()):
            return _GRAD_READ.search(data) is not None
    return False


def _name_before(data: bytes, end: int) -> bytes:
    """With its dots. Empty after a bracket."""
    found = _RECEIVER.search(data, max(0, end - _LONGEST_NAME), end)
    return found[0] if found else b""


def _may_be_function(data: bytes, receiver: bytes) -> bool:
    """Modules and data frames have an `apply` too. A Function is named like a class, imported, or an alias of one."""
    if receiver != receiver.lower():
        return True
    if receiver in (b"", b"self"):
        return False
    imported = rb"import\b(?:[^\n(]*|\s*\([^)]*)\b%s\b" % receiver.partition(b".")[0]
    alias = rb"%s *= *[\w.]*[A-Z]\w*(?![\w(.\[])" % re.escape(receiver)
    return bool(re.search(imported, data) or re.search(alias, data))
