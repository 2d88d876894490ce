"""Tests of whose code a file is, and of how its path is shown."""

import importlib.util
import json
import sysconfig
import threading
import urllib.request

import pytest
import torch  # noqa: F401

from autograd_lint.evidence import paths


@pytest.fixture
def fresh_paths():
    """Return a function that loads a copy of the module, with caches of its own."""

    def load():
        spec = importlib.util.spec_from_file_location("paths_copy", paths.__file__)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return load


def test_the_standard_library_is_known_however_sysconfig_spells_it(monkeypatch, fresh_paths):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: "/opt/another/link")
    assert fresh_paths().is_framework(threading.Event.wait.__code__.co_filename)
    assert not fresh_paths().is_framework(__file__)


def test_an_installed_subproject_is_traced_to_its_source_by_the_platforms_url_rules(monkeypatch, tmp_path, fresh_paths):
    original = tmp_path / "project" / "packages" / "my kernels" / "kernels" / "ops.py"
    site = tmp_path / "site-packages"
    for folder in (original.parent, site / "kernels", site / "kernels-1.dist-info"):
        folder.mkdir(parents=True)
    for file in (original, site / "kernels" / "ops.py", tmp_path / "project" / "setup.py"):
        file.touch()
    # As on Windows, the path of the URL is not yet a path of the file system.
    url = original.parents[1].as_uri().replace("file://", "file:///C:")
    convert = urllib.request.url2pathname
    monkeypatch.setattr(urllib.request, "url2pathname", lambda path: convert(path.removeprefix("/C:")))
    (site / "kernels-1.dist-info" / "direct_url.json").write_text(json.dumps({"url": url}))
    module = fresh_paths()
    module.work_in(str(tmp_path / "project"))
    assert module.source_of(str(site / "kernels" / "ops.py")) == str(original)


def test_a_notebook_cell_is_shown_by_its_number(monkeypatch):
    ipython = pytest.importorskip("IPython")
    from IPython.core.compilerop import CachingCompiler

    shell = type("Shell", (), {"compile": CachingCompiler()})
    monkeypatch.setattr(ipython, "get_ipython", lambda: shell)
    assert paths.shown(shell.compile.cache("x = 1", 3)) == "Cell In[3]"
    assert paths.shown("/elsewhere/ops.py") == "/elsewhere/ops.py"
