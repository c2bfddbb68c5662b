"""The export table, the documented import paths, lazy loading and the type stub."""

import os
import pickle
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import merlinpy
from merlinpy.api import exports
from merlinpy.tools.reference.stub import format_stub

ROOT = Path(__file__).parents[2]
DOCUMENTED_PATHS = """
    merlinpy:System merlinpy:sweep merlinpy:load_platform merlinpy:UnitAlgebra merlinpy:topoPlatform
    merlinpy.convert:picoseconds merlinpy.engine.params:declare merlinpy.engine.units:picoseconds merlinpy.api:hr_router
    merlinpy.platforms.graph:platform_graph merlinpy.traffic.demand:demand merlinpy.report:RunReport
    merlinpy.report.jobs:JobsReport merlinpy.applications:run_jobs merlinpy.cost:CostModel merlinpy.ember:EmberMPIJob
    merlinpy.graphs:slimfly merlinpy.graphs:draw merlinpy.routes:paths merlinpy.testing:check
""".split()  # noqa: SIM905


@pytest.mark.parametrize("path", DOCUMENTED_PATHS)
def test_documented_path_is_importable(path):
    assert callable(pkgutil.resolve_name(path))


def test_every_import_in_the_manual_resolves():
    manual_text = "".join(page_path.read_text("utf-8") for page_path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    statements = re.findall(r"^ *(from merlinpy\S* import [\w*, ]+)$", manual_text, re.MULTILINE)
    assert len(statements) > 10
    for statement in statements:
        exec(statement, {})


def test_generated_class_is_unique_and_picklable():
    for name, row in exports.PUBLIC.items():
        if isinstance(row, exports.ScriptClass):
            cls = getattr(merlinpy, name)
            assert pickle.loads(pickle.dumps(cls)) is cls is merlinpy.component_class(row.type_name or name)
            assert issubclass(cls, getattr(merlinpy, row.base))


def test_one_row_registers_a_built_in_component(monkeypatch, write_script):
    row = exports.ScriptClass("Arbiter", "network.router.arbiters:AgeArbiter", "merlin.xbar_arb_oldest")
    for table in (exports.SST_MODULES["sst.merlin.base"], exports.PUBLIC, exports._ALL_ROWS):
        monkeypatch.setitem(table, "OldestArbiter", row)
    monkeypatch.setattr(exports.registry, "_classes", exports.registry.get_registered_classes() | load_built_ins())
    for arbiter in ("'merlin.xbar_arb_oldest'", "OldestArbiter"):
        script_path = write_script(f"make_system(make_topo(router=make_router(xbar_arb={arbiter}))).build()")
        assert merlinpy.run(script_path, stop_at="200ns").packets.delivered
    assert "class OldestArbiter(Arbiter, _OldestArbiter)" in format_stub()


def load_built_ins():
    for name in exports.list_script_class_names():
        if name != "OldestArbiter":
            exports.load_export(name)
    return exports.registry.get_registered_classes()


@pytest.mark.parametrize(
    "expression", ["globals()['topo' + 'Torus']", "eval('topo' + 'Torus')", "__import__('helper').TOPOLOGY"]
)
def test_star_import_supports_computed_names(tmp_path, expression):
    (tmp_path / "helper.py").write_text("from __main__ import *\nTOPOLOGY = topoTorus")
    (tmp_path / "case.py").write_text(f"from sst.merlin.topology import *\nraise SystemExit({expression}.__name__)")
    with pytest.raises(SystemExit, match="topoTorus"):
        merlinpy.run(tmp_path / "case.py")


def test_script_imports_only_the_modules_that_it_uses(tmp_path):
    code = "import sys; from merlinpy.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", code, "run", ROOT / "tests/conformance/any/light.py", "--stop-at", "1ns"]
    module_names = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.split()
    assert "merlinpy.api.script.topo_any" in module_names
    unused_pattern = (
        r"click|networkx|numpy|yaml|rich|inspect|dataclasses|statistics|"
        r"merlinpy\.(tools|traffic\.collectives|network\.(topologies|ethernet))"
    )
    assert not [name for name in module_names if re.match(unused_pattern, name)]


def test_type_stub_matches_generated_stub():
    assert (ROOT / "merlinpy/__init__.pyi").read_text("utf-8") == format_stub(), (
        "run: python -m merlinpy.tools.reference"
    )


USER_SCRIPT = """
from merlinpy import *

router = hr_router(link_bw="100Gb/s", num_vns=2)
router.link_bw = "200Gb/s"
router.link_bandwidth = "100Gb/s"  # attr-defined
router.xbar_bw = 100  # assignment
topo = topoAny(router=router, link_latency="20ns")
topoAny(link_latencyy="20ns")  # call-arg
topo.router.flit_size = "32B"
topo.router.flit_sise = "32B"  # attr-defined
topo.fail_link(0, 1, at="2us")
nic = SourceRoutingNIC(topo, link_bw="100Gb/s")
nic.input_buf_size = "4kB"
job = OfferedLoadJob(0, topo.getNumNodes(), network_interface=nic, pattern=ShiftTarget(shift=1), offered_load=[0.1])
job.warmup = "1us"  # attr-defined

class Rerouter(Controller):
    def on_interval(self, view: View) -> None:
        self.update_count = 1
        self.install(paths={})
        self.instal(paths={})  # attr-defined

system = System(topology=topo)
system.allocateNodes(job, "linear")
system.addController(Rerouter(interval="1us"))
system.run().loads[0].acepted  # attr-defined
"""


def test_mypy_reports_exactly_the_errors_of_a_user_script(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER_SCRIPT)
    # Third-party libraries are skipped, because checking them takes most of the time.
    options = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports", "--cache-dir", os.devnull]
    command = [sys.executable, "-m", "mypy", *options, "user.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT), "PYTHONPATH": ""}
    mypy_output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    expected = [(str(i), line.split("# ")[1]) for i, line in enumerate(USER_SCRIPT.split("\n"), 1) if "# " in line]
    assert re.findall(r"^user.py:(\d+): error: .*\[([\w-]+)\]$", mypy_output, re.MULTILINE) == expected, mypy_output
