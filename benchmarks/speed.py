"""What linting costs. Each figure compares times from one run, so that it holds on another machine. Needs Linux."""

import argparse
import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from corpus_download import corpus
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from autograd_lint.cache_folder import CACHE_FOLDER

LINT = ["-m", "autograd_lint"]
UNCACHED = [*LINT, "--no-cache"]
RUFF = ["-m", "ruff", "check", "--isolated", "--no-cache", "--silent", "."]
# One fault in each, so that the time includes locating and printing a finding.
FUNCTION = """
class Scale{number}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, exact: bool):
        ctx.save_for_backward(x, weight)
        ctx.exact = exact
        return x * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad_weight = None
        if ctx.needs_input_grad[1]:
            grad_weight = grad * x
        return grad * weight, grad_weight


def scale{number}(x, weight):
    return Scale{number}.apply(x, weight, True)
"""
LAYER = """

class Layer{number}(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))
        self.linear = torch.nn.Linear(width, width)

    def forward(self, x, mask=None):
        if mask is not None:
            x = x.masked_fill(mask, 0)
        return scale{function}(self.linear(x), self.weight)
"""
# flake8 has no switch that keeps an installed plugin from loading, so the baseline hides it from the search.
FLAKE8 = """
import sys
from flake8.main.cli import main
from flake8.plugins import finder

if sys.argv[1] == "without":
    find = finder.find_plugins
    finder.find_plugins = lambda *args: [plugin for plugin in find(*args) if plugin.entry_point.name != "AGL"]
status = main(["--isolated", "--jobs=1", "--exit-zero", *sys.argv[2:]])
assert ("autograd_lint.flake8_plugin" in sys.modules) == (sys.argv[1] == "with")
assert not {"autograd_lint.static.analysis", "libcst", "torch"} & set(sys.modules)
sys.exit(status)
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def measure(arguments: list[str], folder: Path, status: int = 1) -> Cost:
    """Run Python with the arguments. A run that ends with another status, or crashes, has no time worth giving."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, ended, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(ended)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if process.returncode != status or "Traceback" in said:
        sys.exit(f"expected exit status {status} in {folder}, got {process.returncode}: {said[-500:]}")
    return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def against_ruff(repeats: int) -> bool:
    folder = corpus()
    rounds = []
    for _ in range(repeats):
        shutil.rmtree(folder / CACHE_FOLDER, ignore_errors=True)
        rounds.append([measure(arguments, folder) for arguments in (LINT, LINT, RUFF)])
    shutil.rmtree(folder / CACHE_FOLDER)
    cold, warm = (statistics.median(costs[turn].cpu / costs[2].cpu for costs in rounds) for turn in (0, 1))
    peak = max(costs[0].megabytes for costs in rounds)
    seconds = ", ".join("/".join(f"{cost.cpu:.1f}" for cost in costs) for costs in rounds)
    print(f"corpus: {cold:.2f} times ruff's CPU time cold, {warm:.2f} warm (seconds: {seconds}), {peak:.0f} MB at most")
    return cold <= 4 and warm <= 0.3 and peak <= 500


def processes(repeats: int) -> bool:
    """By the clock, so it needs an idle machine. The command keeps to the cores that it is allowed."""
    folder, cores = corpus(), os.sched_getaffinity(0)
    ratios = []
    for _ in range(repeats):
        several = measure(UNCACHED, folder).wall
        os.sched_setaffinity(0, {min(cores)})
        ratios.append(several / measure(UNCACHED, folder).wall)
        os.sched_setaffinity(0, cores)
    print(f"processes: on {len(cores)} cores, the corpus takes {statistics.median(ratios):.2f} of the time on one")
    return len(cores) == 1 or statistics.median(ratios) < 1


def server(repeats: int) -> bool:
    """From an edit to its diagnostics, by the clock, against the command on the same text."""
    source = "import torch\n" + "".join(FUNCTION.format(number=number) for number in range(3))
    while source.count("\n") < 500:
        source += LAYER.format(number=source.count("\n"), function=source.count("\n") % 3)
    with tempfile.TemporaryDirectory() as scratch:
        rounds = asyncio.run(_edits(Path(scratch, "ops.py"), source, 3 * repeats))
    answer, command = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"server: answers an edit in {answer / command:.2f} of the command's time ({answer:.3f} s, {command:.2f} s)")
    return answer / command <= 0.25


async def _edits(file: Path, source: str, count: int) -> list[tuple[float, float]]:
    client = LanguageClient("benchmark", "1")
    published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    await client.start_io(sys.executable, *LINT, "--lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    uri = file.as_uri()
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, source)))
    await published.get()
    rounds = []
    for version in range(1, count + 1):
        # Inside each Function, so that nothing of an earlier check could serve.
        text = source.replace("grad * x", f"grad * x * {version}")
        file.write_text(text, encoding="utf-8")
        command = measure([*UNCACHED, file.name], file.parent).wall
        change = types.TextDocumentContentChangeWholeDocument(text)
        start = time.perf_counter()
        client.text_document_did_change(
            types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(version, uri), [change])
        )
        answer = await published.get()
        rounds.append((time.perf_counter() - start, command))
        assert (answer.version, len(answer.diagnostics)) == (version, 3)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return rounds


def plugin_share(repeats: int) -> bool:
    """The project without autograd code is the standard library's `email` package."""
    folder = Path(sysconfig.get_path("stdlib"), "email")
    pairs = [[measure(["-c", FLAKE8, side], folder, 0).cpu for side in ("with", "without")] for _ in range(3 * repeats)]
    loaded, plain = map(min, zip(*pairs, strict=True))
    print(f"plugin: adds {loaded / plain - 1:.1%} to flake8's CPU time ({loaded:.2f} s against {plain:.2f} s)")
    return loaded / plain < 1.05


def latency(repeats: int) -> bool:
    wall = statistics.median(_generated().wall for _ in range(3 * repeats))
    print(f"latency: one file with one Function takes {wall:.2f} s")
    return wall < 0.5


def scaling(repeats: int) -> bool:
    """The sizes take turns, since a machine's speed drifts. Start-up is taken off both, or it would hide growth."""
    ratios = []
    for growing in ("functions", "files"):
        rounds = [[_generated(**{growing: size}).cpu for size in (1, 200, 2000, 200, 1)] for _ in range(repeats)]
        start_up, small, large = (
            statistics.mean(times[i] for times in rounds for i in turns) for turns in ((0, 4), (1, 3), (2,))
        )
        ratios.append((large - start_up) / (small - start_up))
        print(f"scaling: 2000 {growing} take {ratios[-1]:.1f} times as long as 200 ({large:.2f} s, {small:.2f} s)")
    return max(ratios) < 13


def _generated(files: int = 1, functions: int = 1) -> Cost:
    """One run on a made-up project."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in range(files):
            parts = [FUNCTION.format(number=f"{file}_{number}") for number in range(functions)]
            folder = Path(scratch, f"package{file // 20}")
            folder.mkdir(exist_ok=True)
            (folder / f"ops{file}.py").write_text("\n".join(["import torch", *parts]), encoding="utf-8")
        return measure(UNCACHED, Path(scratch))


BENCHMARKS: dict[str, Callable[[int], bool]] = {
    "corpus": against_ruff,
    "processes": processes,
    "server": server,
    "plugin": plugin_share,
    "latency": latency,
    "scaling": scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=BENCHMARKS, help="run this one alone")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    chosen = [arguments.only] if arguments.only else list(BENCHMARKS)
    missed = [name for name in chosen if not BENCHMARKS[name](arguments.repeats)]
    if missed:
        print("over the limit:", ", ".join(missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
