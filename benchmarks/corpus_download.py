"""Fetch the corpus: the Python files of the released libraries in corpus.txt. Their code is never run."""

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PINS = Path(__file__).with_name("corpus.txt")
CACHE = Path.home() / ".cache" / "autograd-lint-corpus"


def corpus(pins: Path = PINS) -> Path:
    """The folder that holds the corpus, which is downloaded on first use."""
    folder = CACHE / hashlib.sha256(pins.read_bytes()).hexdigest()[:12]
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11", "--ignore-requires-python"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", scratch, "-r", pins], check=True)
        unpacked = Path(scratch, "unpacked")
        for wheel in Path(scratch).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                names = [name for name in archive.namelist() if name.endswith(".py") and "/_vendored/" not in name]
                archive.extractall(unpacked, names)
        unpacked.rename(folder)
    return folder


if __name__ == "__main__":
    print(corpus())
