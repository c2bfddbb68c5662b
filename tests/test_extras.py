"""A feature whose extra is absent says how to install it."""

import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import merlinpy as m
from merlinpy.engine.io.table import Table
from merlinpy.frontends.sweeps import table
from merlinpy.parallel import installation
from merlinpy.traffic.replay import chakra_file

FEATURES = {
    "analysis": lambda: table.compute_t_quantile(3),
    "chakra": chakra_file.get_message_classes.__wrapped__,
    "cluster": installation.load_mpi,
    "gym": lambda: importlib.import_module("merlinpy.gym"),
    "mpi": installation.require_mpi,
    "pandas": Table().to_pandas,
    "plot": lambda: importlib.import_module("merlinpy.engine.io.plots"),
}


@pytest.mark.parametrize("extra", FEATURES)
def test_absent_extra_gives_the_install_command(extra, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("google.protobuf", "gymnasium", "matplotlib", "pandas", "scipy.special"):
            patch.setitem(sys.modules, name, None)
        for name in ("merlinpy.gym", "merlinpy.tools.routing_env", "merlinpy.engine.io.plots"):
            patch.delitem(sys.modules, name, raising=False)
        if extra in ("cluster", "mpi"):
            patch.setattr(sys, "path", [])  # hides mpi4py and kahip from PathFinder
        with pytest.raises(m.ConfigError, match=re.escape(f"pip install 'merlinpy[{extra}]'")):
            FEATURES[extra]()


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("run GRAPH --report report.html", "plot"),
        ("run GRAPH --traffic worst_case", "analysis"),
        ("sweep GRAPH --seeds 2", "analysis"),
    ],
)
def test_absent_extra_is_reported_before_the_run(arguments, extra, tmp_path):
    code = "import sys; sys.modules.update(matplotlib=None, scipy=None); from merlinpy.cli import main; main()"
    graph_path = str(Path(__file__).parents[1] / "graphs/torus-16.graphml")
    command = [sys.executable, "-c", code, *(graph_path if word == "GRAPH" else word for word in arguments.split())]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2 and f"pip install 'merlinpy[{extra}]'" in process.stderr
    assert not process.stdout and not list(tmp_path.iterdir())


def test_graph_generators_need_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "merlinpy.network.graphs.drawing", None)
    namespace = {}
    exec("from merlinpy.graphs import *", namespace)
    assert {"draw", "slimfly"} <= namespace.keys()


def test_every_extra_is_tested():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["optional-dependencies"].keys() - {"test", "dev"} == FEATURES.keys()
