"""This module is the text prefilter. Most files hold no autograd code, and are passed over without being parsed.

The prefilter may let too much through. No comment or line break may make it let less through.
"""

import re
from collections.abc import Iterator

# A file passes if it has a `sure` sign:
#   def backward, def jvp, def vjp, def setup_context, def forward(ctx or def forward(cls
#   autograd.Function, autograd.function, an import of either or of `*` from autograd, register_autograd
#   register_fake, saved_tensors_hooks, register_hook(, register_prehook(, accumulate_grad_hook(
# These two call for a closer look:
#   `leaf`: requires_grad=True or requires_grad_(
#   `subclass`: _make_subclass or _make_wrapper_subclass
# Each pattern is one pass over every file, so the signs share three. A regex is fastest if it starts with a rare
# literal. So each starts with letters from the middle of its signs, and look-behinds check what comes before them.
_SIGNS = tuple(
    re.compile(pattern)
    for pattern in (
        rb"f (?<=def )(?P<sure>(?:backward|jvp|vjp|setup_context)\b|forward *\((?:\s|#.*\n)*(?:ctx|cls)\b)",
        rb"grad(?:(?<=autograd)(?P<sure>(?<=register_autograd)|\.[Ff]unction\b"
        rb"| +import (?:\((?:[^)#]|#.*\n)*|.*)(?:\*|\b[Ff]unction\b))"
        rb"|(?<=requires_grad)(?P<leaf>\s*=\s*True|_\())",
        rb"k(?:(?P<sure>e(?<=register_fake)|s(?<=saved_tensors_hooks)|\((?:(?<=register_hook\()|(?<=register_prehook\()"
        rb"|(?<=accumulate_grad_hook\()))"
        rb"|e(?<=_make)(?P<subclass>(?:_wrapper)?_subclass))",
    )
)
_APPLY = re.compile(rb"pply\b(?<=[.\s]apply)")
_METHOD = re.compile(rb"ward(?:(?<=\.backward)|(?<=\.forward)\((?!(?:\s|#.*\n)*self\b))")
_CALLED_TWICE = re.compile(rb"\(\)\(")
_NAME_BYTES = bytes(range(128, 256)) + b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
_LONGEST_NAME = 120
_BINDS = re.compile(rb"import\b(?: *\((?:[^)#]|#.*\n)*|(?:.*\\\r?\n)*.*)")
_ALIAS = re.compile(rb"=(?:[\s(\\]|#.*\n)*[\w.]*[A-Z]\w*(?![\w(.\[])")
_TRAINABLE = re.compile(rb"requires_grad(?:\s*=\s*True|_\()|Parameter\(|nn\.[A-Z]\w*\(|wrap\(")
_GRAD_READ = re.compile(rb"\.grad\b(?!\()")
_STRINGS = (rb"QQQ[^Q\\]*(?:(?:\\.|Q(?!QQ))[^Q\\]*)*QQQ", rb"Q[^Q\\\n]*(?:\\.[^Q\\\n]*)*Q")
_NO_CODE = re.compile(
    b"|".join([*(form.replace(b"Q", quote) for form in _STRINGS for quote in (b'"', b"'")), rb"#[^\n]*"]), re.DOTALL
)
_LEAF_IN_USE = re.compile(rb"requires_grad(?:\s*=\s*True|_\()[^()]*\)\s*[-+*/@.)\[]")
_LEAF_AS_OPERAND = re.compile(rb"[-+*/@][\s\\]*[\w.]+\((?:[^()]|\([^()]*\))*(?:\)\s*\.|)requires_grad")


def may_hold_autograd(data: bytes) -> bool:
    signs = _signs_in(data)
    return "sure" in signs or _has_weak_sign(data, signs)


def code_may_hold_autograd(source: bytes) -> bool:
    """Return whether plain Python may hold autograd code, not counting comments and docstrings, which often name
    `Model.forward`.
    """
    signs = _signs_in(source)
    if "sure" in signs:
        return True
    if not _has_weak_sign(source, signs):
        return False
    code = _NO_CODE.sub(_without_prose, source)
    return _has_weak_sign(code, _signs_in(code))


def _signs_in(data: bytes) -> set[str | None]:
    found: set[str | None] = set()
    for pattern in _SIGNS:
        for sign in pattern.finditer(data):
            found.add(sign.lastgroup)
            if sign.lastgroup == "sure":
                return found
    return found


def _without_prose(text: re.Match[bytes]) -> bytes:
    if text[0].startswith(b"#"):
        return b""
    # An f-string holds code.
    return text[0] if b"{" in text[0] else b'""'


def _has_weak_sign(data: bytes, signs: set[str | None]) -> bool:
    return (
        _may_use_function(data)
        or ("leaf" in signs and _may_read_non_leaf_grad(data))
        or bool("subclass" in signs and _TRAINABLE.search(data))
    )


def _may_read_non_leaf_grad(data: bytes) -> bool:
    """Return whether `.grad` is read, and some expression goes on to compute with a leaf that it has just made."""
    if not _GRAD_READ.search(data):
        return False
    code = _NO_CODE.sub(b"", data)
    return bool(_LEAF_IN_USE.search(code) or _LEAF_AS_OPERAND.search(code))


def _may_use_function(data: bytes) -> bool:
    # Modules and data frames have an `apply` too. A Function is named like a class, imported, or an alias of one.
    receivers = set(_receivers(data)) - {b"", b"self"}
    if not receivers:
        return False
    if any(receiver != receiver.lower() for receiver in receivers):
        return True
    imported = {word for statement in _BINDS.findall(data) for word in re.findall(rb"\w+", statement)}
    if any(receiver.partition(b".")[0] in imported for receiver in receivers):
        return True
    return any(
        _last_name(data[max(0, m.start() - _LONGEST_NAME) : m.start()].rstrip()) in receivers
        for m in _ALIAS.finditer(data)
    )


def _receivers(data: bytes) -> Iterator[bytes]:
    """Yield what stands before each `.apply`, and the classes that stand before `.forward`, `.backward` and `()(`."""
    for use in _APPLY.finditer(data):
        before = data[max(0, use.start() - 1 - _LONGEST_NAME) : use.start() - 1]
        line = before.rpartition(b"\n")[2].strip()
        if line == b"." or (not line and before.rstrip().endswith(b".") and data[use.end() : use.end() + 1] == b"("):
            # The receiver is on another line, perhaps behind a comment.
            yield b"Unknown"
        elif line.endswith(b"."):
            yield _last_name(line[:-1].rstrip())
    for pattern in (_METHOD, _CALLED_TWICE):
        for use in pattern.finditer(data):
            end = data.rfind(b".", 0, use.start()) if pattern is _METHOD else use.start()
            name = _last_name(data[max(0, end - _LONGEST_NAME) : end].rstrip())
            if name.rpartition(b".")[2].lstrip(b"_")[:1].isupper() and not name.startswith((b"nn.", b"torch.")):
                yield name


def _last_name(text: bytes) -> bytes:
    """Return the dotted name at the end of the text, which is empty after a bracket."""
    return text[len(text.rstrip(_NAME_BYTES)) :]
