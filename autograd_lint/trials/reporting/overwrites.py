"""The wording for bytes that were overwritten, in a real call or in a replay. `unseen`: no version counter moved."""

from autograd_lint.trials.faults import Fault


def _how(unseen: bool) -> str:
    return ", by a write that torch does not see" if unseen else ""


def of_input(name: str, position: int, unseen: bool) -> Fault:
    text = f"forward overwrites its input `{name}`{_how(unseen)}"
    advice = (
        f"the caller, and any earlier node that saved `{name}`, still read it: write into a new tensor, "
        f"or call `ctx.mark_dirty({name})` and return it"
    )
    return Fault("AGL404", text, advice, "forward", position, subject=name, is_hazard=True)


def of_grad_output(described: str, unseen: bool) -> Fault:
    advice = "other nodes share it, as after a residual addition: write into a new tensor, such as its `empty_like`"
    return Fault("AGL405", f"backward overwrites {described}{_how(unseen)}", advice, subject=described, is_hazard=True)


def of_saved(described: str, unseen: bool) -> Fault:
    advice = "the caller, other nodes and a second backward still read it: write into a new tensor"
    text = f"backward overwrites the saved {described}{_how(unseen)}"
    return Fault("AGL209", text, advice, involves_saving=True, subject=described, is_hazard=True)
