"""This module reads a rule's explanation from its page in `pages/`.

A page is Markdown. Its first line is the summary, and its sections start with `## `. A `diff` block is a whole program:
with its `-` lines it shows the mistake, and with its `+` lines the correct form. A `python` block is a correct program.
"""

from importlib.resources import files

from autograd_lint.rules import Rule

_ENGINES = {"S": "the linter", "R": "the debug mode", "V": "the debug mode with `--verify`"}


def page(rule: Rule) -> str:
    return (files("autograd_lint.rules") / "pages" / f"{rule.code}.md").read_text(encoding="utf-8")


def summary(rule: Rule) -> str:
    return page(rule).partition("\n")[0]


def facts(rule: Rule) -> str:
    """Return what the catalogue says of a rule, in sentences."""
    engines = " and ".join(_ENGINES[engine] for engine in rule.engines)
    sentences = [f"{rule.severity.capitalize()}, reported by {engines}."]
    if rule.fixable:
        sentences.append("`--fix` repairs it where the repair is certain.")
    if not rule.default:
        sentences.append("Off unless selected.")
    return " ".join(sentences)


def explain(rule: Rule) -> str:
    """Return the whole explanation, as plain text for a terminal."""
    lines = [f"{rule.code} {rule.name}", facts(rule), ""]
    in_code = False
    for line in page(rule).splitlines():
        if line.startswith("```"):
            in_code = not in_code
            if line == "```diff":
                lines += ["The - lines show the mistake, and the + lines the correct form.", ""]
        elif in_code:
            lines.append(f"    {line}".rstrip())
        elif line.startswith("## "):
            lines.append(f"{line.removeprefix('## ')}:")
        else:
            lines.append(line)
    return "\n".join(lines)
