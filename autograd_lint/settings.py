"""This module reads which rules apply to which files, from pyproject.toml or setup.cfg and from flags."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from autograd_lint.rules import BY_NAME, DEFAULT_CODES, RULES

FILE_NAMES = ("pyproject.toml", "setup.cfg")
KEYS = ("select", "extend-select", "ignore", "exclude", "per-file-ignores", "replay-budget", "baseline")
_SECTION = "autograd-lint"
_OUR_HEADING = re.compile(rb"(?im)(?:^|\r)[^\w#;\n]*(?:tool\W+|\[ *)autograd.?lint\b")
# These say that code was not checked, so that `select` alone never makes an unchecked file look clean.
UNCHECKED = frozenset({"AGL001", "AGL002"})
_ON_FOR_TRIALS = frozenset(code for code, rule in RULES.items() if "V" in rule.engines) - DEFAULT_CODES


class SettingsError(Exception):
    """A setting cannot be used. The message names it, and its file."""


@dataclass(frozen=True)
class _Pattern:
    """This is an `fnmatch` glob. Without a slash it matches a name at any depth; with one, a path from `root`."""

    root: str
    glob: str

    def covers(self, path: str) -> bool:
        """Return whether it matches the path, or a folder between the root and the path."""
        full = os.path.abspath(path)
        inner = full.removeprefix(self.root + os.sep)
        if inner == full and os.path.splitdrive(full)[0] == os.path.splitdrive(self.root)[0]:
            inner = os.path.relpath(full, self.root)
        inner = inner.replace(os.sep, "/")
        glob = self.glob.replace("\\", "/").rstrip("/")
        if "/" not in glob:
            return any(fnmatch(part, glob) for part in inner.split("/") if part not in (".", ".."))
        # A leading slash stands for the root, as in .gitignore, or starts an absolute path.
        spellings = [f"/{inner}", full] if glob.startswith("/") or os.path.isabs(glob) else [inner]
        forms = {glob.removeprefix("./"), glob.removeprefix("./").replace("**/", "")}
        return any(
            fnmatch(spelling, form) or fnmatch(spelling, f"{form}/*") for spelling in spellings for form in forms
        )


@dataclass(frozen=True)
class Settings:
    """Settings holds the selected rules and the excluded paths of one project. It never changes once it is made."""

    codes: frozenset[str] = DEFAULT_CODES
    exclude: tuple[_Pattern, ...] = ()
    per_file_ignores: tuple[tuple[_Pattern, frozenset[str]], ...] = ()
    # Rules that are off by default, but on for the trials of --verify unless they are left out.
    for_trials: frozenset[str] = _ON_FOR_TRIALS
    # A factor on how many calls of a Function are recorded and replayed.
    replay_budget: float = 1.0
    # The absolute path of the file of known findings.
    baseline: str | None = None

    def codes_for(self, path: str, verifying: bool = False) -> frozenset[str]:
        codes = self.codes | self.for_trials if verifying else self.codes
        for pattern, ignored in self.per_file_ignores:
            if pattern.covers(path):
                codes -= ignored
        return codes

    def excludes(self, path: str) -> bool:
        return any(pattern.covers(path) for pattern in self.exclude)

    def sparing(self, folder: str) -> "Settings":
        """Return without the patterns that would exclude a folder which the user has named, and so all that
        is in it.
        """
        return replace(self, exclude=tuple(pattern for pattern in self.exclude if not pattern.covers(folder)))

    def updated(self, values: Mapping[str, object], root: str) -> "Settings":
        """Return these settings with a file's values, or the flags, laid over them. Patterns are relative to `root`."""
        for key in values:
            if key not in KEYS:
                raise SettingsError(f"unknown setting `{key}`{_suggest(key, KEYS)}")
        codes = set(self.codes & UNCHECKED if "select" in values else self.codes)
        for_trials = frozenset() if "select" in values else self.for_trials
        steps = [(selector, False) for key in ("select", "extend-select") for selector in _words(values, key)]
        steps += [(selector, True) for selector in _words(values, "ignore")]
        # The narrower selector wins, and `ignore` wins a tie.
        for selector, ignoring in sorted(steps, key=lambda step: (len(_prefix(step[0])), step[1])):
            codes = codes - expand([selector]) if ignoring else codes | switched_on(_prefix(selector))
            for_trials = (
                for_trials - expand([selector]) if ignoring else for_trials | expand([selector]) & _ON_FOR_TRIALS
            )
        exclude = tuple(_Pattern(root, glob) for glob in _items(values, "exclude"))
        per_file = tuple((_Pattern(root, glob), expand(ignored)) for glob, ignored in _per_file(values).items())
        return replace(
            self,
            codes=frozenset(codes),
            for_trials=for_trials,
            exclude=self.exclude + exclude,
            per_file_ignores=self.per_file_ignores + per_file,
            replay_budget=_factor(values, "replay-budget", self.replay_budget),
            baseline=_path(values, "baseline", root, self.baseline),
        )


def expand(selectors: Iterable[str]) -> frozenset[str]:
    """Return every code that the codes, prefixes and names match, whether or not it is on by default."""
    prefixes = tuple(map(_prefix, selectors))
    return frozenset(code for code in RULES if code.startswith(prefixes))


def switched_on(prefix: str) -> frozenset[str]:
    """Return what selecting a prefix turns on: its default rules, or all of its rules where none is a default."""
    codes = frozenset(code for code in RULES if code.startswith(prefix))
    return codes & DEFAULT_CODES or codes


def load(start: Path) -> Settings:
    """Return the settings nearest above a file or folder; failing that, above the working directory; or the
    defaults.
    """
    for origin in (Path(os.path.abspath(start)), Path.cwd()):
        for folder in (origin, *origin.parents):
            if settings := read(str(folder)):
                return settings
    return Settings()


def read(folder: str) -> Settings | None:
    """Return the settings that a file in this very folder gives, if one does."""
    for name, parse in zip(FILE_NAMES, (_from_toml, _from_cfg), strict=True):
        path = os.path.join(folder, name)
        if not os.path.isfile(path):
            continue
        try:
            data = Path(path).read_bytes()
            if not re.search(rb"(?i)autograd.?lint", data.replace(b"\0", b"")):
                continue
            try:
                values = parse(data.decode("utf-8-sig"))
            except ValueError:
                # A file with no section of ours is not ours to judge: it may be a template, or broken.
                if _OUR_HEADING.search(data.replace(b"\0", b"")):
                    raise
                continue
            if values is not None:
                return Settings().updated(values, os.path.abspath(folder))
        except UnicodeDecodeError as error:
            raise SettingsError(f"{path}: save it as UTF-8 ({error})") from error
        except (OSError, ValueError, SettingsError) as error:
            raise SettingsError(f"{path}: {error}") from error
    return None


def _from_toml(text: str) -> Mapping[str, object] | None:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    tools = tomllib.loads(text).get("tool")
    if not isinstance(tools, dict):
        return None
    _refuse_misspelt([f"tool.{name}" for name in tools], f"tool.{_SECTION}")
    values = tools.get(_SECTION)
    if values is not None and not isinstance(values, dict):
        raise SettingsError(f"[tool.{_SECTION}] must be a table")
    return values


def _from_cfg(text: str) -> Mapping[str, object] | None:
    import configparser

    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",), default_section="")
    try:
        parser.read_file(re.split(r"\r\n?|\n", text), "setup.cfg")
    except configparser.Error as error:
        raise ValueError(" ".join(str(error).split())) from error
    names = (_SECTION, f"tool:{_SECTION}")
    _refuse_misspelt(parser.sections(), *names)
    return next((dict(parser[name]) for name in names if name in parser), None)


def _refuse_misspelt(sections: Iterable[str], *right: str) -> None:
    for section in sections:
        if section not in right and re.fullmatch(r"(?i)\s*(tool[.:])?autograd.?lint\s*", section):
            raise SettingsError(f"unknown section [{section}]; did you mean [{right[0]}]?")


def _items(values: Mapping[str, object], key: str) -> list[str]:
    """Return a list of strings as it is, or one string split at commas and line ends."""
    value = values.get(key, [])
    if isinstance(value, str):
        # As a pattern, it would silently match nothing.
        if re.search(r"""(?:^|[,\n])[\s\[{]*["']""", value):
            raise SettingsError(f"write the items of `{key}` without quotes or brackets: {value.strip()}")
        return [item.strip() for item in re.split(r"[,\n]", value) if item.strip()]
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise SettingsError(f"`{key}` must be a list of strings, not {value!r}")
    return value


def _factor(values: Mapping[str, object], key: str, default: float) -> float:
    value = values.get(key, default)
    with suppress(ValueError):
        if 0 < (factor := float(str(value))) < float("inf"):
            return factor
    raise SettingsError(f"`{key}` must be a number above 0, such as 0.5 or 4, not {value!r}")


def _path(values: Mapping[str, object], key: str, root: str, default: str | None) -> str | None:
    """Return a path from `root`. An empty value takes back the one of the settings."""
    if key not in values:
        return default
    if not isinstance(value := values[key], str) or "\0" in value:
        raise SettingsError(f"`{key}` must be the path of a file, not {value!r}")
    return os.path.join(root, value) if value else None


def _words(values: Mapping[str, object], key: str) -> list[str]:
    return " ".join(_items(values, key)).replace(",", " ").split()


def _per_file(values: Mapping[str, object]) -> dict[str, list[str]]:
    """Parse a table of patterns, or flake8's form `PATTERN:RULE,RULE PATTERN:RULE`."""
    table = values.get("per-file-ignores", {})
    if isinstance(table, dict):
        return {glob: _words(table, glob) for glob in table}
    entries: dict[str, list[str]] = {}
    rules: list[str] | None = None
    for word in re.sub(r"\s+:", ":", " ".join(_words(values, "per-file-ignores"))).split():
        glob, colon, rule = word.rpartition(":")
        if colon:
            rules = entries.setdefault(glob, [])
        if rules is None:
            raise SettingsError(f"`per-file-ignores` takes PATTERN:RULE, not `{word}`")
        if rule:
            rules.append(rule)
    if bare := [glob for glob, rules in entries.items() if not rules]:
        raise SettingsError(f"`per-file-ignores` names no rule for `{bare[0]}`")
    return entries


def _prefix(selector: str) -> str:
    """Return the code or prefix that a selector stands for."""
    if rule := BY_NAME.get(selector.lower()):
        return rule.code
    prefix = selector.upper()
    if prefix.startswith("AGL") and any(code.startswith(prefix) for code in RULES):
        return prefix
    hint = _suggest(selector.lower(), BY_NAME) or "; `autograd-lint explain` lists the rules"
    raise SettingsError(f"unknown rule `{selector}`{hint}")


def _suggest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"; did you mean `{match}`?" for match in get_close_matches(word, list(known), n=1))
