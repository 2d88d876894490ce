"""Lint the corpus and the installed torch, and hold the findings to the verdicts in verdicts.tsv."""

import csv
import sys
from collections import Counter
from importlib.metadata import distribution
from pathlib import Path

from corpus_download import corpus
from linting import lint

VERDICTS = Path(__file__).with_name("verdicts.tsv")
TORCH = "2.13.0"
LEAST_WORTHWHILE = 0.9


def main() -> int:
    torch = distribution("torch")
    if torch.version.partition("+")[0] != TORCH:
        sys.exit(f"the verdicts are for torch {TORCH}, but {torch.version} is installed")
    with VERDICTS.open(encoding="utf-8") as table:
        verdicts = {(r["path"], int(r["line"]), r["code"]): r["verdict"] for r in csv.DictReader(table, delimiter="\t")}
    tally = Counter[tuple[str, str]]()
    for finding in lint(corpus()) + lint(Path(str(torch.locate_file(""))), "torch"):
        verdict = verdicts.pop((finding["path"], finding["line"], finding["code"]), "unreviewed")
        tally[finding["severity"], verdict] += 1
        if verdict == "unreviewed":
            print("unreviewed: {path}:{line} {code} {message}".format(**finding))
    lost = [place for place, verdict in verdicts.items() if verdict == "fault"]
    for path, line, code in lost:
        print(f"no longer found: {path}:{line} {code}")
    for (severity, verdict), count in sorted(tally.items()):
        print(f"{severity}s, {verdict}: {count}")
    errors, warnings = (sum(n for (s, _), n in tally.items() if s == severity) for severity in ("error", "warning"))
    reviewed = all(verdict != "unreviewed" for _, verdict in tally)
    precise = tally["error", "fault"] == errors and tally["warning", "fault"] >= LEAST_WORTHWHILE * warnings
    return int(not (reviewed and precise and not lost))


if __name__ == "__main__":
    sys.exit(main())
