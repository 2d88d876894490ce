"""Building blocks for the property tests, which generate Functions as source text."""

from textwrap import indent

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
styles = st.sampled_from(["ctx", "setup_context", "classmethod"])


def block(header: str, lines: list[str]) -> list[str]:
    return [header, *(indent(line, "    ") for line in lines)]


def function_class(style: str, parameters: list[str], setup: list[str], output: str, backward: list[str]) -> list[str]:
    """A Function named Fn. `setup` fills ctx from the parameters, in whichever method the style provides."""
    decorator, ctx = ("@classmethod", "cls, ctx") if style == "classmethod" else ("@staticmethod", "ctx")
    signature = ", ".join(parameters)
    if style == "setup_context":
        names = ", ".join(parameter.split(":")[0].split("=")[0] for parameter in parameters)
        methods = [
            block(f"def forward({signature}):", [f"return {output}"]),
            block("def setup_context(ctx, inputs, output):", [f"({names},) = inputs", *setup]),
        ]
    else:
        methods = [block(f"def forward({ctx}, {signature}):", [*setup, f"return {output}"])]
    methods.append(block(f"def backward({ctx}, grad):", backward))
    return block("class Fn(torch.autograd.Function):", [line for method in methods for line in (decorator, *method)])


def module(*lines: str) -> str:
    return "\n".join(["import torch", *lines, ""])
