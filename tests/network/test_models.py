"""User-defined components: links, timers, clocks and termination."""

import pytest

import merlinpy as m


@pytest.fixture
def run_script(write_script, capsys):
    """Return a function that runs a script and returns the components' output lines and the results."""

    def run_text(text, **options):
        results = m.run(write_script(text), **options)
        return capsys.readouterr().out.splitlines()[:-1], results

    return run_text


PING_PONG = """
class PingPong(Model):
    @declare
    class Params(Params):
        first_count: int = param(int, "The first counter value to send, or 0 to wait.", 0)

    def prepare(self):
        self.net = self.link("net", self.handle_message)

    def setup(self):
        if self.params.first_count:
            self.net.send(self.params.first_count)

    def handle_message(self, count):
        self.print(f"{self.name} {count} {self.now}")
        if count > 1:
            self.net.send(count - 1)

ping, pong = sst.Component("ping", PingPong), sst.Component("pong", "PingPong")
ping.addParam("first_count", 3)
sst.Link("net").connect((ping, "net", "%s"), (pong, "net", "%s"))
"""


@pytest.mark.parametrize(
    ("forward_delay", "reverse_delay"), [(5, 5), (1, 1000), (0, 7), (7, 0), (0, 0), (3600 * 10**12, 1)]
)
def test_each_end_of_a_link_has_its_latency(run_script, forward_delay, reverse_delay):
    output_lines, results = run_script(PING_PONG % (f"{forward_delay}ps", f"{reverse_delay}ps"))
    assert sorted(output_lines) == [
        f"ping 2 {forward_delay + reverse_delay}",
        f"pong 1 {2 * forward_delay + reverse_delay}",
        f"pong 3 {forward_delay}",
    ]
    assert (results.status, results.simulated_time_ps) == ("finished", 2 * forward_delay + reverse_delay)


def test_simultaneous_output_is_in_causal_order(run_script):
    output_lines, _ = run_script(PING_PONG % ("0ns", "0ns"))
    assert output_lines == ["pong 3 0", "ping 2 0", "pong 1 0"]


def test_order_within_a_picosecond_is_clock_then_arrivals_then_timers(run_script):
    output_lines, _ = run_script("""
        class EventOrderModel(Model):
            def prepare(self):
                self.loop = self.link("loop", self.print)

            def setup(self):
                self.after("1ns", self.print, "first timer")
                self.after(1000, self.print, "second timer")
                self.after(1000, self.print, "cancelled").cancel()
                self.loop.send("first arrival")
                self.loop.send("second arrival")
                self.clock("1GHz", lambda cycle: self.print(f"cycle {cycle}") or cycle == 2)

        model = sst.Component("model", EventOrderModel)
        sst.Link("loop", "1ns").connect((model, "loop"), (model, "loop"))
    """)
    assert output_lines == ["cycle 1", "first arrival", "second arrival", "first timer", "second timer", "cycle 2"]


TICKER = """
class Ticker(Model):
    def setup(self):
        self.cycles = 0
        self.clock("1ns", self.count_cycle)

    def count_cycle(self, cycle):
        self.cycles += 1

    def finish(self):
        self.print(f"{self.cycles} cycles by {self.now}")

class PrimaryModel(Model):
    def setup(self):
        self.keep_running()
        self.after("10500ps", self.allow_end)

sst.Component("ticker", Ticker)
sst.Component("primary", PrimaryModel)
"""


def test_run_ends_when_the_last_primary_component_calls_allow_end(run_script):
    output_lines, results = run_script(TICKER)
    assert (output_lines, results.status) == (["10 cycles by 10500"], "finished")


def test_stop_at_argument_overrides_the_script_option(run_script):
    script_text = TICKER + "sst.setProgramOption('stop-at', '7500ps')"
    assert run_script(script_text)[0] == ["7 cycles by 7500"]
    output_lines, results = run_script(script_text, stop_at="2500ps")
    assert (output_lines, results.status) == (["2 cycles by 2500"], "stopped")


def test_missing_allow_end_is_a_stall(write_script):
    with pytest.raises(m.StallError, match="idle has not called allow_end"):
        m.run(write_script("class Idle(Model):\n def setup(self): self.keep_running()\nsst.Component('idle', Idle)"))


def test_link_is_usable_during_init(run_script):
    output_lines, _ = run_script(PING_PONG.replace("def setup(self)", "def init(self, phase)") % ("1ns", "1ns"))
    assert output_lines[0] == "pong 3 1000"


def test_error_on_zero_latency_link_names_the_raising_component(write_script):
    with pytest.raises(m.ComponentError, match="in pong at 0 s: ZeroDivisionError"):
        m.run(write_script(PING_PONG.replace("if count > 1", "if count / 0") % ("0ns", "0ns")))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("sst.Component('ping', PingPong)", "two components named 'ping'"),
        ("sst.Component('third', PingPong)", r"third \(case.py, line 8\): no link is connected to port 'net'"),
        ("sst.Component('third', 'PingPng')", "Did you mean 'PingPong'"),
        ("sst.Component('third', 7)", "third: .* not a Component"),
        ("ping.addParam('first_coun', 1)", "Did you mean 'first_count'"),
        ("sst.Link('extra', '1ns').connect((ping, 'a'), (pong, 'b'))", "ping does not use the port 'a'"),
        ("sst.Link('extra', '1ns').connect((ping, 'net'), (pong, 'b'))", "has two links"),
        ("sst.Link('extra').connect((ping, 'a'), (pong, 'b'))", "needs a latency"),
        ("sst.Link('extra', '1GB').connect((ping, 'a'), (pong, 'b'))", "not a time"),
        ("ping.addLink(sst.Link('dangling'), 'a', '1ns')", "'dangling'"),
        ("ping.addLink(sst.Link('dangling'), 'a', '0ns')", "'dangling'"),
        ("ping.setSubComponent('slot', LinkControl())", "does not use all of these slots: slot"),
    ],
)
def test_invalid_wiring_is_rejected(write_script, extra, message):
    with pytest.raises(m.ConfigError, match=message):
        m.run(write_script(PING_PONG % ("1ns", "1ns") + extra))
