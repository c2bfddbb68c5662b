import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from forked_command import run_forked
from hypothesis import HealthCheck, settings

from merlinpy.api.script import session
from merlinpy.compiled import get_uncompiled_reason

# The interpreted engine is about 70 times slower, so it runs fewer examples per property.
settings.register_profile(
    "merlinpy",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10 if get_uncompiled_reason() else 40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("merlinpy")

SLOWEST_FILES = ("test_parallel.py", "test_sweeps.py")


def get_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


INITIAL_ENVIRONMENT = get_environment()


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(autouse=True)
def _isolate_session():
    """Run each test in a new session, isolating components and statistics settings."""
    with session.enter_session(session.Session()):
        yield


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs the `merlinpy` command in the test's temporary directory."""

    def run_process(*args, **options):
        if not options and get_environment() == INITIAL_ENVIRONMENT:
            return run_forked(list(map(str, args)), tmp_path)
        command_line = [sys.executable, "-m", "merlinpy", *map(str, args)]
        return subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options)

    return run_process


@pytest.fixture
def write_script(tmp_path):
    """Return a function that writes a script with SST's imports and `networks`, and returns its path."""

    def write_file(text, name="case.py"):
        module_names = ("base", "endpoint", "interface", "targetgen", "topology")
        import_code = "; ".join(f"from sst.merlin.{module} import *" for module in module_names)
        helper_code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); from networks import *"
        path = tmp_path / name
        # The imports take one line, so line n of `text` is line n + 1 of the file.
        path.write_text(f"import sst; {import_code}; {helper_code}\n{textwrap.dedent(text).lstrip()}", encoding="utf-8")
        return path

    return write_file
