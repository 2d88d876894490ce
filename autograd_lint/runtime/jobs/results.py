"""How the processes of one program tell each other things: by files, which outlive a process that is terminated."""

import hashlib
import json
import os
import shutil

from autograd_lint.processes import private_folder_name
from autograd_lint.runtime.run_data import RunData


class ResultsFolder:
    """A private temporary folder for a run's results and records, made only when there is something to store."""

    def __init__(self) -> None:
        self.path = private_folder_name()

    def make(self) -> None:
        self.path.mkdir(mode=0o700, exist_ok=True)

    def post(self, sender: str, data: RunData) -> None:
        """Store what a process has seen, in place of what it stored before."""
        self.make()
        draft = self.path / f"{sender}.draft"
        draft.write_text(json.dumps(data.as_json()), "utf-8")
        draft.replace(draft.with_suffix(".json"))

    def posted(self) -> dict[str, RunData]:
        """Return what each process has stored, by sender, in the order in which they began."""
        return {
            path.stem: RunData.from_json(json.loads(path.read_bytes())) for path in sorted(self.path.glob("*.json"))
        }

    def claim(self, token: str) -> bool:
        """Return True to the first process that asks. Where files cannot be made, return True to all."""
        try:
            self.make()
            (self.path / _file_name(token)).touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def is_claimed(self, token: str) -> bool:
        return os.path.exists(self.path / _file_name(token))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _file_name(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
