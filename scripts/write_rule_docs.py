"""Write docs/rules/ from the catalogue and the pages in autograd_lint/rules/pages/."""

import re
from pathlib import Path

from autograd_lint.rules import RULES, Rule
from autograd_lint.rules.explanation import facts, page, summary

# The file and title for each hundred.
GROUPS = {
    "AGL0": ("unchecked-code.md", "Code that was not checked"),
    "AGL1": ("returned-gradients.md", "What backward returns"),
    "AGL2": ("saved-tensors.md", "Saved tensors and ctx"),
    "AGL3": ("signatures.md", "Signatures and calls"),
    "AGL4": ("lost-gradients.md", "Gradients lost without an error"),
    "AGL5": ("subclasses.md", "Subclasses, Tensor-likes and non-leaf tensors"),
    "AGL6": ("values.md", "Wrong values"),
    "AGL7": ("hooks.md", "Hooks"),
    "AGL9": ("strict.md", "Strict rules for legal code"),
}
NOTICE = "<!-- Written by scripts/write_rule_docs.py. Edit autograd_lint/rules/pages/ instead. -->"
INTRODUCTION = """\
A mistake has the same code in the editor, in CI and at run time. `python -m autograd_lint explain AGL201` prints a
rule's page, by code or by name.

- An **error** is proven: with gradients on, reaching the code raises or gives a wrong result.
- A **warning** is very likely a fault, or a fault under ordinary use such as checkpointing or a second backward.
- Where the facts are unknown, a rule is silent.

The rules cover `backward` and `vjp`, `jvp` where it has the same duty, and the functions given to `register_autograd`.
Below, *lint* is the command and the flake8 plugin, *debug* the debug mode, and *verify* the debug mode with `--verify`.
*fix* marks a rule that `--fix` can repair, and *off* one that must be selected."""
LEGEND = """\
Each example is a whole program: the `-` lines show the mistake, and the `+` lines the correct form.
The [index](README.md) lists all rules."""
ENGINES = {"S": "lint", "R": "debug", "V": "verify"}


def index_row(rule: Rule, file: str) -> str:
    link = f"[{rule.code}]({file}#{rule.code.lower()}-{rule.name})"
    level = rule.severity if rule.default else f"{rule.severity}, off"
    engines = [ENGINES[engine] for engine in rule.engines] + ["fix"] * rule.fixable
    return f"| {link} | {rule.name} | {level} | {', '.join(engines)} | {summary(rule)} |"


def section(rule: Rule) -> str:
    body = re.sub(r"^## ", "### ", page(rule), flags=re.MULTILINE)
    return f"## {rule.code} {rule.name}\n\n*{facts(rule)}*\n\n{body.rstrip()}"


def documents() -> dict[str, str]:
    index = [NOTICE, "# Rules", INTRODUCTION]
    parts = {"README.md": index}
    for prefix in dict.fromkeys(code[:4] for code in RULES):
        file, title = GROUPS[prefix]
        rules = [rule for code, rule in RULES.items() if code.startswith(prefix)]
        rows = ["| Code | Name | Level | Engines | Reports |", "|---|---|---|---|---|"]
        index += [f"## {title}", "\n".join(rows + [index_row(rule, file) for rule in rules])]
        parts[file] = [NOTICE, f"# {title}", LEGEND, *map(section, rules)]
    return {file: "\n\n".join(paragraphs) + "\n" for file, paragraphs in parts.items()}


if __name__ == "__main__":
    folder = Path(__file__).parent.parent / "docs" / "rules"
    for name, text in documents().items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
