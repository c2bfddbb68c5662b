"""Error messages and exit statuses of the `merlinpy` command."""

import json
import signal
import subprocess
import sys
import time

import pytest

BUILD_STATEMENT = "\nmake_system(topo, job).build()\n"
RING_SCRIPT = "topo = make_topo(); job = make_load(topo); nic = job.network_interface\n"
DISCONNECTED_SCRIPT = "topo = make_topo(nx.Graph([(0, 1), (2, 3)])); job = make_load(topo)"
TABLE_STATEMENT = (
    "table = {a: {b: [(1.0, [b] * (a != b))] for b in range(4)} for a in range(4)}; nic.routing_table = table"
)

INVALID_SCRIPTS = {
    "misspelt attribute": (
        RING_SCRIPT + "topo.router.link_wb = '1GB/s'",
        "line 3",
        "'link_wb'",
        "Did you mean 'link_bw'?",
    ),
    "misspelt through a stack": (
        RING_SCRIPT + "nic.input_buf_sise = '1kB'",
        "line 3",
        "Did you mean 'input_buf_size'?",
    ),
    "wrong unit": (RING_SCRIPT + "topo.router.link_bw = '4GB'", "link_bw", "'4GB' is not a bandwidth", "'100Gb/s'"),
    "no unit": (RING_SCRIPT + "topo.link_latency = 20", "link_latency", "not a time", "'20ns'"),
    "missing attribute": (RING_SCRIPT + "topo.router.flit_size = None", "flit_size must be set"),
    "missing link": (RING_SCRIPT + TABLE_STATEMENT, "from router 0 to 2", "the graph has none"),
    "disconnected graph": (DISCONNECTED_SCRIPT, "disconnected", "Connect them"),
    "unreachable endpoint": (
        RING_SCRIPT + TABLE_STATEMENT + "; table[0][2] = table[2][0] = table[1][3] = table[3][1] = []",
        "endpoint 2",
    ),
    "packet above a router's buffer": (RING_SCRIPT + "job.message_size = '600B'", "600 B", "512 B", "Enlarge"),
    "slow crossbar": (RING_SCRIPT + "topo.router.xbar_bw = '1GB/s'", "xbar_bw", "must be at least"),
    "no interface": (RING_SCRIPT + "job.network_interface = None", "network_interface must be set"),
    "job too large": (RING_SCRIPT + "job = make_load(topo, size=5)", "needs 5 nodes, and 4 are free"),
    "unknown arbiter": (
        RING_SCRIPT + "topo.router.xbar_arb = 'merlin.xbar_arb_lur'",
        "Did you mean 'merlin.xbar_arb_lru'?",
    ),
    "unknown module": ("import sst.memHierarchy\n" + RING_SCRIPT, "line 2", "no sst.memHierarchy"),
    "unknown statistic": (RING_SCRIPT + "topo.router.enableStatistics(['idle'])", "Did you mean 'idle_time'?"),
    "statistics directory": (
        RING_SCRIPT + "sst.setStatisticOutput('sst.statOutputCSV', {'filepath': 'no/such.csv'})",
        "cannot write no/such.csv",
    ),
}


def assert_refused(process, *expected_texts):
    assert process.returncode == 2, process.stderr
    assert "Traceback" not in process.stderr and "Simulation is complete" not in process.stdout
    for expected_text in expected_texts:
        assert expected_text in process.stderr


@pytest.mark.parametrize("case_name", INVALID_SCRIPTS)
def test_invalid_script_is_rejected(run_command, write_script, case_name):
    script_text, *expected_texts = INVALID_SCRIPTS[case_name]
    assert_refused(run_command("run", write_script(script_text + BUILD_STATEMENT)), *expected_texts)


@pytest.mark.parametrize(
    ("args", "expected_text"),
    [
        (["absent.py"], "no file absent.py"),
        (["case.py", "--stop-at", "soon"], "--stop-at: 'soon' is not a time"),
        (["case.py", "--json", "no/out.json"], "cannot write no/out.json"),
        (["case.py", "--json", "."], "cannot write ."),
        (["case.py", "--json", "case.py"], "would be overwritten"),
        (["case.py", "--load", "0.5"], "--load"),
        (["case.py", "--model-options", "'open"], "--model-options"),
        (["empty.py"], "system.build()"),
    ],
)
def test_invalid_command_is_rejected(run_command, write_script, args, expected_text):
    write_script(RING_SCRIPT + BUILD_STATEMENT)
    write_script("", "empty.py")
    assert_refused(run_command("run", *args), expected_text)


def test_invalid_run_preserves_existing_results(run_command, write_script, tmp_path):
    (tmp_path / "out.json").write_text("old")
    assert_refused(run_command("run", write_script(DISCONNECTED_SCRIPT + BUILD_STATEMENT), "--json", "out.json"))
    assert (tmp_path / "out.json").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case.py", "out.json"]


FAULTY_ROUTER = """
class Faulty(hr_router):
    def packet_arrived(self, request, port):
        if self.name == "router2":
            %s
topo = make_topo(router=make_router(Faulty)); job = make_load(topo)
"""


@pytest.mark.parametrize(("statement", "name"), [("1 / 0", "ZeroDivisionError"), ("self.conut += 1", "AttributeError")])
def test_user_component_error_shows_traceback(run_command, write_script, statement, name):
    process = run_command("run", write_script(FAULTY_ROUTER % statement + BUILD_STATEMENT))
    assert process.returncode == 1
    assert 'case.py", line 5, in packet_arrived' in process.stderr
    assert statement in process.stderr and name in process.stderr
    assert "in router2 at 16 ns" in process.stderr
    assert process.stderr.count('File "') == 1


def test_runtime_config_error_names_user_line(run_command, write_script):
    process = run_command("run", write_script(FAULTY_ROUTER % "self.statistic('idle')" + BUILD_STATEMENT))
    assert_refused(process, "router2 at 16 ns (case.py, line 5)", "Did you mean 'idle_time'?")


@pytest.mark.parametrize(("text", "name"), [("x = [][0]", "IndexError"), ("x = (", "SyntaxError")])
def test_error_in_the_script_shows_its_line(run_command, write_script, text, name):
    process = run_command("run", write_script(text))
    assert process.returncode == 1
    assert 'case.py", line 2' in process.stderr and name in process.stderr and process.stderr.count('File "') == 1


def run_stalling_script(run_command, write_script, tmp_path, text):
    process = run_command("run", write_script(text), "--json", "out.json")
    assert process.returncode == 3, process.stderr
    assert "Traceback" not in process.stderr and "Simulation is complete" not in process.stdout
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["status"] == "stalled" and results["packets"]["in_flight"] > 0
    return process.stderr


@pytest.mark.parametrize("duration", ["800ns", "1s"])
def test_deadlock_reports_dependency_cycle(run_command, write_script, tmp_path, duration):
    script_text = f"""
        class OneChannel(topoAny):
            def route(self, request, port):
                if self.router_of(request.address) == self.router_id:
                    return self.exit_port(request.address)
                return self.port_to((self.router_id + 1) % 4)

        topo = make_topo(cls=OneChannel, router=make_router(input_buf_size="32B", output_buf_size="32B"))
        job = make_load(topo, offered_load=1, pattern=ShiftTarget(shift=3), warmup_time="0s", collect_time="{duration}")
        make_system(topo, job).build()
    """
    stderr_text = run_stalling_script(run_command, write_script, tmp_path, script_text)
    assert "Deadlock" in stderr_text
    for router in range(4):
        assert f"waits for credits from router{router}" in stderr_text


def test_stall_reports_blocked_port(run_command, write_script, tmp_path):
    script_text = """
        from probes import Packet, Probe
        topo = make_topo()
        nic = configure_nic(LinkControl(), input_buf_size="64B")
        make_system(topo, Probe(4, [Packet(0, 2, 64)] * 60, nic, receive_delay=None)).build()
    """
    stderr_text = run_stalling_script(run_command, write_script, tmp_path, script_text)
    assert "router2 port2 waits for credits from endpoint 2, which does not call recv()" in stderr_text


NONTERMINATING_SCRIPT = """
import time

class Announcer(Model):
    def setup(self):
        self.after("2us", self.announce)

    def announce(self):
        print("running", flush=True)
        %s

sst.Component("announcer", Announcer)
topo = make_topo(); job = make_load(topo, collect_time="1000s")
"""


@pytest.mark.parametrize(
    ("statement", "signals"),
    [
        ("pass", [signal.SIGINT]),
        ("while True: pass", [signal.SIGINT]),
        ("self.clock('1ps', lambda cycle: time.sleep(0.01))", [signal.SIGINT]),
        ("pass", [signal.SIGTERM] * 3),
        ("while True: pass", [signal.SIGTERM]),
    ],
)
def test_interrupt_preserves_partial_results(write_script, tmp_path, statement, signals):
    script_path = write_script(NONTERMINATING_SCRIPT % statement + BUILD_STATEMENT)
    command_line = [sys.executable, "-m", "merlinpy", "run", script_path, "--json", tmp_path / "out.json"]

    def restore_sigint():  # background jobs of a shell inherit SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        try:
            while process.stdout.readline() not in ("running\n", ""):
                pass
            time.sleep(0.1)
            for signal_number in signals:
                process.send_signal(signal_number)
                time.sleep(0.002)
            _, stderr_text = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == 130 and "Interrupted at" in stderr_text and "Traceback" not in stderr_text
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["status"] == "interrupted" and results["simulated_time_ps"] > 1_900_000
    assert results["packets"]["delivered"] > 0 and results["loads"][0]["latency_ns"]["mean"] > 0
