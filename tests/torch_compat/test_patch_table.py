"""Tests of the table of patches: what is installed for which rules, and what is said of a missing target."""

import sys

import pytest
import torch
import torch._dynamo
from runtime.functions import Square
from runtime.support import leaf
from torch.utils.checkpoint import checkpoint

import autograd_lint
from autograd_lint.runtime.capture import events
from autograd_lint.runtime.checker import registry
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import watching
from autograd_lint.runtime.watch import Watch
from autograd_lint.torch_compat.patch_table import PatchTarget

EVENTS = {
    PatchTarget.GRADCHECK: [events.GradcheckRun],
    PatchTarget.MAKE_SUBCLASS: [events.SubclassConstructed],
    PatchTarget.MAKE_WRAPPER_SUBCLASS: [events.SubclassConstructed],
    PatchTarget.HOOK_HANDLE: [events.HookRegistered],
    PatchTarget.SAVED_TENSORS_HOOKS: [events.TensorPacked, events.TensorUnpacked],
    PatchTarget.KERNEL_LAUNCH: [events.KernelLaunched],
}


def present_value(target):
    holder, _, name = target.attribute.rpartition(".")
    module = sys.modules[target.module]
    return vars(getattr(module, holder) if holder else module).get(name)


@pytest.mark.parametrize("target", [target for target in PatchTarget if target.rules])
def test_a_target_lists_the_rules_whose_checks_wait_for_its_events(target):
    assert target.rules == {code for check in registry.CHECKS if check.when in EVENTS[target] for code in check.codes}


@pytest.mark.parametrize("code", ["AGL101", "AGL413", "AGL502", "AGL503", "AGL702", "AGL703"])
def test_only_what_the_selected_rules_need_is_patched(code):
    pytest.importorskip("triton")
    before = {target: present_value(target) for target in PatchTarget}
    with watching(Watch(), Selection(flags={"select": [code]})) as watch:
        changed = {target for target in PatchTarget if present_value(target) is not before[target]}
    assert {target for target in changed if target.rules} == {target for target in EVENTS if code in target.rules}
    assert {PatchTarget.BACKWARD, PatchTarget.DYNAMO_APPLY} <= changed
    assert watch.unwatched == []
    assert {target: present_value(target) for target in PatchTarget} == before


@pytest.mark.parametrize(("code", "count"), [("AGL502", 1), ("AGL101", 0)])
def test_a_selected_rule_whose_target_is_missing_is_named(monkeypatch, code, count):
    monkeypatch.delattr(sys.modules["torch.autograd.gradcheck"], "_gradcheck_helper")
    with watching(Watch(), Selection(flags={"select": [code]})) as watch:
        Square.apply(leaf()).sum().backward()
    sentence = "AGL502 may go unreported: this version has no torch.autograd.gradcheck._gradcheck_helper"
    assert (watch.unwatched, watch.calls) == ([sentence] * count, 1)


@pytest.mark.parametrize("libraries", [False, True])
def test_whoever_asks_for_libraries_is_told_that_torchs_own_functions_are_not_watched(libraries):
    with autograd_lint.debug(libraries=libraries) as watch:
        checkpoint(torch.sin, leaf(), use_reentrant=True).sum().backward()
    assert watch.unwatched == ["CheckpointFunction is part of torch, whose own Functions are not watched"] * libraries
