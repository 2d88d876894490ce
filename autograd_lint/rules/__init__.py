"""The catalogue of rules, which both engines share. Each rule's explanation is a file in `pages/`."""

from dataclasses import dataclass

from autograd_lint.findings import Severity


@dataclass(frozen=True)
class Rule:
    """One kind of fault, with its code, its name and the engines that look for it."""

    code: str
    name: str
    severity: Severity
    # S: static, R: the debug mode, V: the debug mode with --verify.
    engines: str
    fixable: bool = False
    # Whether it is on without being selected.
    default: bool = True


_CATALOGUE = (
    Rule("AGL001", "unreadable-file", "error", "S"),
    Rule("AGL002", "not-analysed", "warning", "S"),
    Rule("AGL101", "too-few-gradients", "error", "SR", fixable=True),
    Rule("AGL102", "too-many-gradients", "error", "SR"),
    Rule("AGL103", "gradients-not-a-tuple", "error", "SR", fixable=True),
    Rule("AGL104", "nested-gradient", "error", "SR", fixable=True),
    Rule("AGL105", "missing-return", "error", "SR"),
    Rule("AGL106", "non-tensor-gradient", "error", "SR", fixable=True),
    Rule("AGL107", "gradient-for-non-tensor", "error", "SR"),
    Rule("AGL108", "gradients-out-of-order", "warning", "S"),
    Rule("AGL109", "unbound-gradient", "warning", "SR"),
    Rule("AGL110", "none-dereference", "warning", "SR"),
    Rule("AGL111", "gradient-mismatch", "error", "R"),
    Rule("AGL112", "dropped-gradient", "warning", "R"),
    Rule("AGL113", "non-finite-gradient", "warning", "RV", default=False),
    Rule("AGL201", "saved-not-unpacked", "error", "SR", fixable=True),
    Rule("AGL202", "saved-count", "error", "SR"),
    Rule("AGL203", "saved-order", "warning", "S"),
    Rule("AGL204", "saved-called", "error", "SR", fixable=True),
    Rule("AGL205", "never-saved", "error", "SR"),
    Rule("AGL206", "save-non-tensor", "error", "SR"),
    Rule("AGL207", "call-replaces-earlier", "warning", "SR"),
    Rule("AGL208", "saved-read-twice", "warning", "SR", fixable=True),
    Rule("AGL209", "saved-mutated", "warning", "SRV"),
    Rule("AGL210", "ctx-attribute-unset", "error", "SR"),
    Rule("AGL211", "ctx-reserved-name", "error", "SR"),
    Rule("AGL212", "output-on-ctx", "warning", "SRV"),
    Rule("AGL213", "input-on-ctx", "warning", "R"),
    Rule("AGL214", "state-on-class", "warning", "S"),
    Rule("AGL215", "needs-input-grad-index", "error", "SR"),
    Rule("AGL216", "attribute-on-saved-tensor", "error", "R"),
    Rule("AGL301", "backward-parameters", "error", "SR"),
    Rule("AGL302", "forward-signature", "error", "SR"),
    Rule("AGL303", "setup-context-signature", "error", "SR"),
    Rule("AGL304", "missing-backward", "error", "SR"),
    Rule("AGL305", "apply-argument-count", "error", "SR"),
    Rule("AGL306", "apply-argument-order", "warning", "S"),
    Rule("AGL307", "apply-keywords", "error", "SR"),
    Rule("AGL308", "legacy-call", "error", "SR"),
    Rule("AGL309", "forward-called-directly", "warning", "S"),
    Rule("AGL310", "backward-on-module", "warning", "S"),
    Rule("AGL311", "amp-decorators", "error", "SR"),
    Rule("AGL312", "transform-support", "error", "R"),
    Rule("AGL313", "option-lost", "warning", "S"),
    Rule("AGL314", "output-count", "error", "SR"),
    Rule("AGL315", "fake-signature", "error", "SR"),
    Rule("AGL401", "container-input", "warning", "SR"),
    Rule("AGL402", "container-output", "warning", "SR"),
    Rule("AGL403", "hidden-parameters", "warning", "R"),
    Rule("AGL404", "mark-dirty", "warning", "SRV"),
    Rule("AGL405", "grad-output-mutated", "warning", "SRV"),
    Rule("AGL406", "grad-output-ignored", "warning", "SRV"),
    Rule("AGL407", "grad-output-strides", "warning", "SRV"),
    Rule("AGL408", "grad-mode", "warning", "SR"),
    Rule("AGL409", "inner-graph", "error", "SR"),
    Rule("AGL410", "double-backward", "warning", "R"),
    Rule("AGL411", "view-output-mutated", "error", "R"),
    Rule("AGL412", "result-discarded", "warning", "SV"),
    Rule("AGL413", "kernel-outside-function", "warning", "R"),
    Rule("AGL414", "grad-set-on-non-leaf", "warning", "RV"),
    Rule("AGL501", "tensor-like-input", "warning", "R"),
    Rule("AGL502", "gradcheck-input", "warning", "R"),
    Rule("AGL503", "subclass-cuts-graph", "warning", "SR"),
    Rule("AGL504", "inner-tensor-read", "warning", "S"),
    Rule("AGL505", "returns-stored-tensor", "warning", "R"),
    Rule("AGL506", "non-leaf-grad", "warning", "S"),
    Rule("AGL507", "non-leaf-inputs", "warning", "R"),
    Rule("AGL601", "wrong-gradient", "warning", "V"),
    Rule("AGL602", "unwritten-memory", "warning", "SV"),
    Rule("AGL603", "input-strides", "warning", "SV"),
    Rule("AGL604", "frozen-input", "warning", "V"),
    Rule("AGL605", "precision-loss", "warning", "V"),
    Rule("AGL606", "shared-state", "warning", "V"),
    Rule("AGL607", "recompute-differs", "warning", "RV"),
    Rule("AGL608", "compile-differs", "warning", "RV"),
    Rule("AGL609", "out-of-bounds", "warning", "SRV"),
    Rule("AGL610", "kernel-race", "warning", "V"),
    Rule("AGL611", "autotune-differs", "warning", "SV"),
    Rule("AGL612", "offset-overflow", "warning", "RV"),
    Rule("AGL613", "surrogate-direction", "warning", "V"),
    Rule("AGL701", "unpack-differs", "warning", "V"),
    Rule("AGL702", "hook-cycle", "warning", "SR"),
    Rule("AGL703", "hooks-pile-up", "warning", "R"),
    Rule("AGL704", "hook-ignores-gradient", "warning", "SR"),
    Rule("AGL901", "unpassed-default", "warning", "S", fixable=True, default=False),
    Rule("AGL902", "surplus-none", "warning", "S", default=False),
    Rule("AGL903", "tensor-on-ctx", "warning", "S", default=False),
    Rule("AGL904", "apply-keyword-portability", "warning", "S", default=False),
    Rule("AGL905", "int32-offsets", "warning", "S", default=False),
)
RULES = {rule.code: rule for rule in _CATALOGUE}
BY_NAME = {rule.name: rule for rule in _CATALOGUE}
DEFAULT_CODES = frozenset(rule.code for rule in _CATALOGUE if rule.default)
