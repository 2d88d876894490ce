"""How the processes of one program tell each other things: by files, which outlive a process that is terminated."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from autograd_lint.runtime.tally import Tally


class Mailbox:
    """A private temporary folder, made only when there is something to say."""

    def __init__(self) -> None:
        # tempfile remembers its answer, and the program may yet set TMPDIR.
        remembered = tempfile.tempdir
        try:
            parent = tempfile.gettempdir()
        except FileNotFoundError:
            # Nothing is writable, which matters only to a program with children.
            parent = os.getcwd()
        self._folder = Path(parent, f"autograd-lint-{os.urandom(12).hex()}")
        tempfile.tempdir = remembered

    def post(self, sender: str, tally: Tally) -> None:
        """It takes the place of the sender's last."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = self._folder / f"{sender}.draft"
        draft.write_text(json.dumps(tally.as_json()), "utf-8")
        draft.replace(draft.with_suffix(".json"))

    def tallies(self) -> list[Tally]:
        return [Tally.from_json(json.loads(path.read_bytes())) for path in sorted(self._folder.glob("*.json"))]

    def claim(self, token: str) -> bool:
        """True for the first process that asks. Where files cannot be made, true for all."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._path_of(token).touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def is_claimed(self, token: str) -> bool:
        return os.path.exists(self._path_of(token))

    def remove(self) -> None:
        with suppress(OSError):
            shutil.rmtree(self._folder)

    def _path_of(self, token: str) -> Path:
        return self._folder / hashlib.sha256(token.encode(errors="replace")).hexdigest()
