"""A compiled module is not imported after its source file has changed."""

import json
import shutil
import subprocess
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from merlinpy import compiled

SOURCE = b"print('source')"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Return a built package with invalid binaries, so that an import error shows that one was selected."""
    monkeypatch.delenv("MERLINPY_UNCOMPILED", raising=False)
    directory = tmp_path / "merlinpy"
    (directory / "engine").mkdir(parents=True)
    shutil.copy(compiled.__file__, directory)
    (directory / "__init__.py").touch()
    for name in ("_engine__mypyc", "engine/port"):  # release 0.2.0 built a binary for each module
        (directory / f"{name}{EXTENSION_SUFFIXES[0]}").touch()
    source_names = ("engine/port.py", "engine/other.py")
    for name in source_names:
        (directory / name).write_bytes(SOURCE)
    checksums = dict.fromkeys(source_names, zlib.crc32(SOURCE))
    build_record = {"checksums": checksums, "modules": ["engine/port.py"], "suffix": EXTENSION_SUFFIXES[0]}
    (directory / "_build.json").write_text(json.dumps(build_record))
    return directory


def query_build_status(package):
    command = [sys.executable, "-I", "-S", "-c"]
    code = "import sys; sys.path[:0] = sys.argv[1:]; import merlinpy.compiled as c, merlinpy.engine.port; "
    code += "print(c.get_uncompiled_reason())"
    completed_process = subprocess.run([*command, code, package.parent], capture_output=True, text=True)
    return completed_process.stdout + completed_process.stderr


def test_unchanged_build_imports_binaries(package):
    assert f"_engine__mypyc{EXTENSION_SUFFIXES[0]}" in query_build_status(package)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("engine/other.py", "edited = True", "merlinpy/engine/other.py has changed"),
        ("engine/other.py", None, "merlinpy/engine/other.py has changed"),
        ("_build.json", None, "this copy of merlinpy has not been built"),
        ("_build.json", '{"checksums": {}, "suffix": ".cpython-313.so"}', "it was built for another version of Python"),
        ("_build.json", '{"failure": "the C compiler failed"}', "the C compiler failed. Install a C compiler"),
    ],
)
def test_stale_build_runs_from_source_and_reports_the_reason(package, name, content, reason):
    if content is None:
        (package / name).unlink()
    else:
        (package / name).write_text(content)
    assert query_build_status(package).startswith(f"source\n{reason}")


@pytest.mark.skipif(bool(compiled.get_uncompiled_reason()), reason="it needs the compiled engine")
def test_every_compiler_hint_matched_the_generated_code():
    build_record = json.loads(Path(compiled.__file__).with_name("_build.json").read_bytes())
    assert build_record["unmatched_hints"] == []
