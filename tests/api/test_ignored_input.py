"""Options, keys and assignments take effect or raise an error."""

import json
from pathlib import Path

import pytest
from networks import make_load, make_system, make_topo

import merlinpy as m
from merlinpy.api.sst import program_options
from merlinpy.cli import run as run_module

SCRIPT = """
sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv"})
sst.setProgramOption("output-directory", "script_choice")
sst.setProgramOption("stop-at", "50ns")
topo = make_topo()
topo.router.enableStatistics(["send_packet_count"])
make_system(topo).build()
"""


@pytest.fixture
def parse_run(monkeypatch):
    """Return a function that parses the arguments of `merlinpy run` into (file, script arguments, SST options)."""

    def parse_arguments(*tokens):
        calls = []
        monkeypatch.setattr(run_module, "run_file", lambda *arguments: calls.append(arguments))
        run_module.run.main(list(tokens), standalone_mode=False)
        ((script_file, arguments, options),) = calls
        return script_file, arguments, options.get("program_options", {})

    return parse_arguments


@pytest.mark.parametrize("separator", ["-", "_"])
def test_sst_options_parse_with_hyphens_and_underscores(parse_run, separator):
    for name in program_options.OPTION_NAMES - {"stop-at"}:
        flag = f"--{name.replace('-', separator)}"
        assert parse_run(f"{flag}=2", "a.py") == ("a.py", [], {name: "2"})
        is_valueless = name in program_options.VALUELESS_OPTIONS
        tokens, value = ([flag], "") if is_valueless else ([flag, "2"], "2")
        assert parse_run(*tokens, "a.py") == parse_run("a.py", *tokens) == ("a.py", [], {name: value})


def test_script_arguments_are_not_parsed_as_sst_options(parse_run):
    assert parse_run("-vv", "a.py", "--model-options", "--verbose", "--", "--print-env") == (
        "a.py",
        ["--verbose", "--print-env"],
        {"verbose": ""},
    )
    assert parse_run("--sdl-file=a.py", "--", "x", "y") == ("a.py", ["x", "y"], {})


def test_sst_command_line_flags_are_applied(write_script, run_command, tmp_path):
    flags = ["--num-threads=2", "--print-timing-info", "--partitioner=linear", "--output-directory", "out"]
    process = run_command("run", *flags, write_script(SCRIPT), "--json", "results.json")
    assert json.loads((tmp_path / "results.json").read_text())["simulated_time_ps"] == 50_000, process.stderr
    assert "send_packet_count" in (tmp_path / "out/stats.csv").read_text()
    assert not (tmp_path / "script_choice").exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [("run-mode", "init"), ("timebase", "1fs"), ("load-checkpoint", ""), ("exit-after", "soon"), ("sigalrm", "x")],
)
def test_unsupported_sst_option_is_rejected_by_name(write_script, name, value):
    with pytest.raises(m.ConfigError, match=name):
        m.run(write_script(SCRIPT), program_options={name: value})


def test_exit_after_interrupts_the_run(write_script):
    script_path = write_script("topo = make_topo()\nmake_system(topo, make_load(topo, collect_time='100s')).build()")
    with pytest.raises(m.Interrupted) as error_info:
        m.run(script_path, program_options={"exit-after": "0:01"})
    assert error_info.value.results.status == "interrupted"


@pytest.mark.parametrize(
    "change",
    [
        lambda system, job: setattr(job, "offered_load", 0.9),
        lambda system, job: job.addParam("network_interface.link_bw", "1GB/s"),
        lambda system, job: setattr(job.pattern, "max", 1),
        lambda system, job: system.topology.fail_link(0, 1, at="900ns"),
        lambda system, job: system.topology.router.enableAllStatistics(),
        lambda system, job: system.addController("dijkstra"),
    ],
)
def test_template_change_during_a_run_raises(change):
    class ChangingController(m.Controller):
        def on_interval(self, view):
            change(system, job)

    topo = make_topo()
    job = make_load(topo)
    system = make_system(topo, job)
    system.addController(ChangingController(interval="20ns"))
    with pytest.raises(m.ConfigError, match="cannot change during a run"):
        system.run(stop_at="50ns")
    job.offered_load = 0.1  # the template is writable again


def test_component_cannot_assign_a_built_in_parameter_during_a_run():
    class SlowingController(m.Controller):
        def on_interval(self, view):
            self.interval = "1us"

    system = make_system(make_topo())
    system.addController(SlowingController(interval="20ns"))
    with pytest.raises(m.ConfigError, match=r"SlowingController\.interval cannot change"):
        system.run(stop_at="50ns")


def test_component_state_and_new_templates_are_writable_during_a_run():
    class CountingController(m.Controller):
        def prepare(self):
            self.install_delay = 0

        def on_interval(self, view):
            self.install_delay += 1
            job.clone().offered_load = m.hr_router().num_vns = 1

    topo = make_topo()
    job = make_load(topo)
    system = make_system(topo, job)
    controller = system.addController(CountingController(interval="20ns"))
    system.run(stop_at="50ns")
    assert controller.instances[0].install_delay == 2


def test_change_after_build_is_reported(write_script, capsys):
    m.run(
        write_script("topo = make_topo(); make_system(topo).build(); topo.router.num_vns = 2; hr_router"), stop_at="1ns"
    )
    assert "hr_router was changed after system.build(), so it is ignored, as in SST" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hr_router().addParam('link_bww', '1GB/s')", "Did you mean 'link_bw'"),
        ("Component('r', 'merlin.hr_router').addParam('link_bww', '1GB/s')", "Did you mean 'link_bw'"),
        ("setStatisticOutputOption('seperator', ';')", "Did you mean 'separator'"),
        ("import sst; sst.Link; CollectiveJob(0, 2).addParam('packet_sise', '1kB')", "Did you mean 'packet_size'"),
        ("import sst; sst.Link; Tcp().addParam('min_rt0', '1ms')", "Did you mean 'min_rto'"),
        ("topo = make_topo(); make_system(topo).build(); topo.link_latency = '1us'", "changed after system.build"),
    ],
)
def test_ignored_input_is_an_error_where_sst_defines_no_behaviour(tmp_path, monkeypatch, source, message):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    (tmp_path / "case.py").write_text(f"from merlinpy import *\nfrom networks import *\n{source}")
    with pytest.raises(m.ConfigError, match=message):
        m.run(tmp_path / "case.py")


def test_statistic_names_can_be_an_iterator():
    topo = make_topo()
    topo.router.enableStatistics(iter(["xbar_stalls"]))
    assert len({row.component for row in make_system(topo).run(stop_at="1ns").statistics}) == 4


@pytest.mark.parametrize("cls", [m.EndpointNIC, m.SourceRoutingNIC])
def test_nic_keywords_apply_to_a_given_network_interface(cls):
    link_control = m.LinkControl()
    nic = cls(use_reorderLinkControl=True, input_buf_size="2kB", network_interface=link_control)
    assert isinstance(nic.network_interface, m.ReorderLinkControl)
    assert nic.network_interface.network_interface is link_control and link_control.input_buf_size == "2kB"


def test_job_size_cannot_change_after_allocation():
    topo = make_topo()
    job = make_load(topo)
    system = make_system(topo, job)
    job.size = 3
    with pytest.raises(m.ConfigError, match="allocated 4 nodes, and its size is now 3"):
        system.run()


def test_seed_override_propagates_to_plugin(write_script):
    script_path = write_script("""
        class SeededPlugin(NICplugin):
            @declare
            class Params(Params):
                seed: int = param(int, "Seed.", 0)

        raise SystemExit(f"seed {SeededPlugin().seed}")
    """)
    with pytest.raises(SystemExit, match="seed 7"):
        m.run(script_path, overrides={"seed": 7})
