"""The programs in fixtures/, and what their comments expect. fixtures/README.md describes the format."""

import re
from dataclasses import dataclass
from pathlib import Path

from autograd_lint.rules import DEFAULT_CODES

ROOT = Path(__file__).parent.parent / "fixtures"
DEBUG_MODE_ONLY = "# debug mode only"


def reports_legal_code(code: str) -> bool:
    return code == "AGL002" or code.startswith("AGL9")


@dataclass(frozen=True)
class Fixture:
    # A file, or a folder with a main.py.
    path: Path

    def __str__(self):
        return f"{self.code}/{self.path.stem}"

    @property
    def code(self) -> str:
        return self.path.parent.name

    @property
    def is_bad(self) -> bool:
        return self.path.name.startswith("bad_")

    @property
    def selected(self) -> frozenset[str]:
        return DEFAULT_CODES | {self.code}

    @property
    def script(self) -> Path:
        return self.path / "main.py" if self.path.is_dir() else self.path

    @property
    def files(self) -> list[Path]:
        return sorted(self.path.rglob("*.py")) if self.path.is_dir() else [self.path]

    @property
    def needs_verify(self) -> bool:
        return "\n# verify only\n" in self.script.read_text(encoding="utf-8")

    @property
    def raises(self) -> str | None:
        match = re.search(r"^# raises: (\w+)$", self.script.read_text(encoding="utf-8"), re.MULTILINE)
        return match and match[1]

    @property
    def expected(self) -> dict[tuple[Path, int, str], str]:
        """For each file, line and code: "fix", "nofix" or ""."""
        return {
            (file, number, code): flag
            for file in self.files
            for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
            for code, flag in re.findall(r"(AGL\d{3})(?: (fix|nofix))?", line.partition("# expect:")[2])
        }


FIXTURES = [Fixture(path) for path in sorted(ROOT.glob("AGL*/*")) if path.name.startswith(("bad_", "ok_"))]


class SearchOf:
    """A project of just these files, for `static.Project(search=...)`."""

    def __init__(self, *files):
        self._files = files

    def fingerprint(self, path):
        return ""

    def sources_with(self, path, word):
        return {file: file.read_text(encoding="utf-8") for file in self._files if file != path}
