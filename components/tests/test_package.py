"""The package uses only the public API, and once it is installed merlinpy finds its components by name."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import networkx as nx
import pytest

import merlinpy

PACKAGE = Path(__file__).parent.parent
NAMES = tomllib.loads((PACKAGE / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]["merlinpy.components"]

EXPERIMENT = """
format: 1
define:
  port: &port {link_bw: 100Gb/s, input_buf_size: 4kB, output_buf_size: 4kB}
topology:
  type: %(topology)s
  import_graph: ring.graphml
  link_latency: 20ns
  host_link_latency: 10ns
  router: {<<: *port, xbar_bw: 100Gb/s, flit_size: 32B, xbar_arb: SourceFairArbiter}
system: %(system)s
jobs:
  - {pattern: UniformTarget, offered_load: 0.2, link_bw: 100Gb/s, message_size: 256B, warmup_time: 1us,
     collect_time: 1us, network_interface: {<<: *port, %(nic)s}}
"""


def find_private_uses(source):
    """Yield imports that `merlinpy` does not export, and uses of other modules' underscore-prefixed names."""
    tree = ast.parse(source)
    defined_functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.split(".")[0] == "merlinpy")
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "merlinpy":
            public_names = {*merlinpy.__all__, "convert"} if node.module == "merlinpy" else ()
            yield from (alias.name for alias in node.names if alias.name not in public_names)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr not in defined_functions:
            yield node.attr
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("__") and node.name.startswith("_"):
            classes = [cls for cls in vars(merlinpy).values() if isinstance(cls, type)]
            yield from {node.name for cls in classes if hasattr(cls, node.name)}
        elif isinstance(node, ast.Name) and node.id in ("getattr", "setattr", "vars", "__import__"):
            yield node.id


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("merlinpy_components/*.py")), ids=lambda path: path.name)
def test_a_module_uses_only_the_public_api(path):
    assert not list(find_private_uses(path.read_text("utf-8")))


@pytest.mark.parametrize(
    "source",
    [
        "import merlinpy.engine",
        "from merlinpy.engine import units",
        "from merlinpy import api",
        "self._context",
        "def _build_impl(): 0",
    ],
)
def test_private_api_use_is_detected(source):
    assert list(find_private_uses(source))


@pytest.fixture(scope="module")
def run_installed(tmp_path_factory):
    """Install the package with pip, offline, and return a function that runs Python with it."""
    directory = tmp_path_factory.mktemp("installed")
    shutil.copytree(PACKAGE, directory / "source")
    offline_flags = ["--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check", "--no-compile"]
    pip_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline_flags,
        "--target",
        directory / "site",
        directory / "source",
    ]
    subprocess.run(pip_command, check=True)
    python_path = os.pathsep.join([str(directory / "site"), str(Path(merlinpy.__file__).parent.parent)])

    def run_python(*args, cwd=directory):
        environment = os.environ | {"PYTHONPATH": python_path}
        process = subprocess.run([sys.executable, *args], cwd=cwd, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    return run_python


def test_installed_entry_points_are_discovered(run_installed, tmp_path):
    assert set(NAMES) <= set(run_installed("-m", "merlinpy", "info", "--brief").splitlines())

    lazy_import_code = """import sys, merlinpy
assert "importlib.metadata" not in sys.modules
merlinpy.EndpointNIC().addPlugin("EndToEndWindow", window="1kB")
print(sorted(name for name in sys.modules if name.startswith("merlinpy_")))"""
    assert run_installed("-c", lazy_import_code) == "['merlinpy_components', 'merlinpy_components.window']\n"

    nx.write_graphml(nx.cycle_graph(4), tmp_path / "ring.graphml")
    plugins_yaml = "addPlugin: [{plugin: EndToEndWindow, window: 1kB}, {plugin: DemandRecorder, file: demand.csv}]"
    for sections, expected_output in (
        (("UpDownRouting", "", "type: EntropyNIC, mode: oblivious"), "Simulation is complete"),
        (
            ("topoAny", "{addController: FastReroute}", f"type: SourceRoutingNIC, {plugins_yaml}"),
            "FastReroute: 0 update",
        ),
    ):
        (tmp_path / "case.yaml").write_text(
            EXPERIMENT % dict(zip(("topology", "system", "nic"), sections, strict=True))
        )
        assert expected_output in run_installed("-m", "merlinpy", "run", tmp_path / "case.yaml")
    assert len((tmp_path / "demand.csv").read_text().splitlines()) == 1 + 4 * 3
