"""Writing a finding's script, and the record that it loads, into the cache folder of the working directory."""

import os
import pickle
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autograd_lint.cache_folder import make_cache_folder
from autograd_lint.digests import digest_of
from autograd_lint.text import inert
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.reproduction.edits import statement_digests
from autograd_lint.trials.worker import client
from autograd_lint.trials.worker.supervision import RecordFile, TrialRun
from autograd_lint.trials.worker.tasks import shrink_record

# For one finding's record, and for all of them: the oldest are removed first.
MOST_BYTES, MOST_BYTES_IN_ALL, MOST_SCRIPTS = 2**25, 2**28, 200
# In a record that is too large, tensors above this are replaced by random ones, if those show the fault too.
_LARGEST_KEPT_TENSOR = 2**18
# Other variables may hold secrets, and the folder may be uploaded from CI.
_KEPT_VARIABLES = re.compile(r"(TRITON|PYTORCH|TORCH|CUBLAS)_(?!.*(TOKEN|KEY|SECRET|PASSWORD))")
_OUR_FILES = re.compile(r"\w+-AGL\d+-[0-9a-f]{8}\.record")
_SCRIPT = """\
# {finding}
#
# This script runs that trial again, on the call with {call}.
# It fails while the fault exists, and takes the code from your files as they are now. A debugger can stop in it.
from pathlib import Path

from autograd_lint.trials.sandbox import confine_script

# From here on, neither your Function nor the top level of your modules can write to your files.
confine_script()
{setup}
from autograd_lint.trials.reproduction import load_call

with load_call(Path(__file__).with_suffix(".record")) as call:
    # `call.function(*call.arguments)` makes the call as it was.
    call.check({trial!r}, {subject!r})
"""
_VARIABLES = "\nimport os\n\nos.environ.update({!r})\n"
_INTERPRETER = "\nimport autograd_lint.interpreter\n\nautograd_lint.interpreter.install()\n"


def save_script(parent: str, name: str, fault: Fault, record: RecordFile) -> str | None:
    """Write the script for a fault of the Function `name`, and return its path, or None if there can be none."""
    trial = fault.trial or next(one.name for one in TRIALS if one.code == fault.code)
    with suppress(OSError):
        if (data := _within_limit(record, fault)) is None:
            return None
        folder = make_cache_folder(Path(parent), "reproduce")
        key = digest_of(repr((sorted(record.sources), fault.key, record.description)).encode(errors="replace"))
        script = folder / f"{re.sub(r'[^0-9A-Za-z]+', '_', name)[:60] or '_'}-{fault.code}-{key[:8]}.py"
        environment = record.environment
        variables = {name: value for name, value in environment.variables.items() if _KEPT_VARIABLES.match(name)}
        header = pickle.dumps(
            (replace(environment, variables={}, argv=environment.argv[:1]), statement_digests(record.sources))
        )
        _make_room(folder, len(header) + len(data))
        _write(script.with_suffix(".record"), header + data)
        text = _SCRIPT.format(
            # Python would take `coding: name` in the first lines for the encoding of the file.
            finding=inert(f"{fault.code} {name}: {fault.text}")
            .replace("coding:", "coding :")
            .replace("coding=", "coding ="),
            call=inert(fault.call or record.description),
            setup=(_VARIABLES.format(variables) if variables else "") + _INTERPRETER * environment.is_interpreted,
            trial=trial,
            subject=fault.subject,
        )
        _write(script, text.encode())
        return str(script)
    return None


def _within_limit(record: RecordFile, fault: Fault) -> bytes | None:
    if record.path.stat().st_size <= MOST_BYTES:
        return record.path.read_bytes()
    with suppress(client.WorkerLost, client.WorkerUnavailable):
        for data in list(client.run(record.environment, shrink_record, record.path, MOST_BYTES, _LARGEST_KEPT_TENSOR)):
            smaller = replace(record, path=record.path.with_suffix(".smaller"))
            smaller.path.write_bytes(data)
            run = TrialRun(smaller, [trial for trial in TRIALS if trial.code == fault.code])
            run.run()
            return bytes(data) if fault.code in run.found else None
    return None


def _make_room(folder: Path, needed: int) -> None:
    with suppress(FileNotFoundError):  # Another run is doing the same.
        records = [(entry.stat(), Path(entry)) for entry in os.scandir(folder) if _OUR_FILES.fullmatch(entry.name)]
        for number, (status, path) in enumerate(sorted(records, key=lambda record: -record[0].st_mtime), 2):
            needed += status.st_size
            if needed > MOST_BYTES_IN_ALL or number > MOST_SCRIPTS:
                path.unlink()
                path.with_suffix(".py").unlink(missing_ok=True)


def _write(path: Path, data: bytes) -> None:
    """Never through a link, and readable only by its owner, since it holds the program's data."""
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
