"""Run the command as a user would, for the accuracy benchmarks."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Finding = dict[str, Any]


def lint(folder: Path, *paths: Path | str) -> list[Finding]:
    """With the default rules. Paths in the result are relative to the folder."""
    command = [sys.executable, "-m", "autograd_lint", "--format", "json", *map(str, paths or ["."])]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"the linter failed in {folder}: {done.stderr[-500:]}")
    findings: list[Finding] = json.loads(done.stdout)
    return findings
