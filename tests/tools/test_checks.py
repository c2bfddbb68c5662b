"""`merlinpy.testing` accepts the built-in components, and names the error of each deliberately faulty plug-in."""

import itertools
import random

import networkx as nx
import pytest

import merlinpy as m
from merlinpy import testing

VALID_PLUGINS = [
    (m.topoAny, {}),
    (m.topoTorus(shape="3x2", width="1x1", local_ports=1), {}),
    ("merlin.xbar_arb_lru", {}),
    (m.RoundRobinArbiter, {}),
    (m.RandomArbiter, {}),
    (m.SourceRoutingNIC(use_reorderLinkControl=True), {"in_order": True}),
    (m.NICplugin, {}),
    (m.RandomWeighted, {}),
    (m.WeightedRoundRobin, {}),
    (m.UniformTarget, {}),
    (m.ShiftTarget(shift=1), {}),
    (m.TestJob, {}),
    (m.DijkstraController, {"reroutes": True}),
    (m.DijkstraController, {"reroutes": True, "topology": {"routing_mode": "dest_tag_routing"}}),
]


@pytest.mark.parametrize(("plugin", "options"), VALID_PLUGINS, ids=range(len(VALID_PLUGINS)))
def test_built_in_component_passes(plugin, options, capsys):
    testing.check(plugin, **options)
    assert capsys.readouterr().out == ""


def test_factory_function_is_accepted():
    def make_allreduce_job(job_id, size):
        job = m.CollectiveJob(job_id, size)
        job.addCollective("allreduce", size="1kB", algorithm="ring")
        return job

    testing.check_job(make_allreduce_job)
    with pytest.raises(m.ConfigError, match="must be one of"):
        testing.check(m.System)


class SingleVcRouting(m.topoAny):
    def route(self, request, port):
        if self.router_of(request.address) == self.router_id:
            return self.exit_port(request.address)
        return self.port_to((self.router_id + 1) % 6)


class WrongExitPort(m.topoAny):
    def route(self, request, port):
        return len(self.neighbours())


class NoGrantArbiter(m.Arbiter):
    def arbitrate(self, crossbar):
        pass


class LowPortFirst(m.Arbiter):
    def rank(self, request):
        return request.port


class UnseededArbiter(m.Arbiter):
    def rank(self, request):
        return random.randrange(1000)


class IgnoresRefusal(m.NetworkLayer):
    def send(self, request, vn):
        super().send(request, vn)
        return True


class DuplicatingLayer(m.NetworkLayer):
    def send(self, request, vn):
        super().send(m.Request(request.dest, request.src, request.size_in_bits, request.payload), vn)
        return super().send(request, vn)


class IgnoresSendHandler(m.NetworkLayer):
    def set_notify_on_send(self, handler):
        pass


class WrongDestination(m.NetworkLayer):
    def send(self, request, vn):
        return super().send(m.Request(request.dest ^ 1, request.src, request.size_in_bits, request.payload), vn)


class ResizingPlugin(m.NICplugin):
    def process_outgoing(self, request, vn):
        return m.Request(request.dest, request.src, request.size_in_bits + 8, request.payload)


class NeverResumes(m.NICplugin):
    def process_outgoing(self, request, vn):
        return request if self.now else None


class DroppingPlugin(m.NICplugin):
    def process_incoming(self, request, vn):
        return None if request.payload == 7 else request


class LeaksAcks(m.NICplugin):
    def process_incoming(self, request, vn):
        if request.payload != "ack":
            self.nic.send(m.Request(request.src, request.dest, 8, "ack"), vn)
        return request


class OffByOne(m.PathSelector):
    def select(self, destination, count):
        return count


class FirstPath(m.PathSelector):
    def select(self, destination, count):
        return 0


class OutOfRangeTarget(m.TargetGenerator):
    def next_target(self):
        return self.endpoint_id + 1


class SharedCounter(m.TargetGenerator):
    counter = itertools.count()

    def next_target(self):
        return next(self.counter) * 7 // 5 % self.num_peers


class UndeclaredTarget(m.UniformTarget):
    def targets(self):
        return [(self.endpoint_id + 1) % self.num_peers]


class SendsOnce(m.Job):
    def setup(self):
        self.nic.set_notify_on_receive(self.receive_packet)
        for _ in range(3):
            self.nic.send(m.Request((self.endpoint_id + 1) % self.num_peers, self.endpoint_id, 64), 0)

    def receive_packet(self, vn):
        self.nic.recv(vn)


class NeverReads(SendsOnce):
    def receive_packet(self, vn):
        pass


class NeverEnds(SendsOnce):
    def setup(self):
        super().setup()
        self.keep_running()


class EndlessClock(SendsOnce):
    def prepare(self):
        self.clock("100us", lambda cycle: False)


class MissingSource(m.Job):
    def setup(self):
        self.nic.send(m.Request(1, size_in_bits=64), 0)


class InvalidPathController(m.Controller):
    def on_interval(self, view):
        self.install(paths={(0, 5): [(1, [5])]})


class UnseededController(m.Controller):
    def on_interval(self, view):
        self.install(paths={(0, 4): [(random.random(), [1, 4]), (random.random(), [3, 4])]})


FAULTY_PLUGINS = [
    (SingleVcRouting, "deadlocks .a ring of 6 routers, every endpoint flooding", {}),
    (WrongExitPort, "ends the run with an error .* routing delivered a packet for endpoint", {}),
    (NoGrantArbiter, "leaves packets stuck", {"time_limit": "2us"}),
    (LowPortFirst, r"is unfair .* the inputs got \[", {}),
    (UnseededArbiter, "is not deterministic", {}),
    (IgnoresRefusal, "loses packets", {}),
    (DuplicatingLayer, "duplicates a packet", {"time_limit": "1us"}),
    (IgnoresSendHandler, "blocks the job", {}),
    (WrongDestination, "misdelivers", {}),
    (m.SourceRoutingNIC, "delivers out of order", {"in_order": True}),
    (ResizingPlugin, "alters a packet", {}),
    (NeverResumes, r"blocks the job .* resume\(vn\)", {}),
    (DroppingPlugin, "loses packets .* 1 of the", {}),
    (LeaksAcks, "delivers a packet that the job did not send .* 'ack'", {}),
    (OffByOne, "ends the run with an error .* chose path", {}),
    (FirstPath, "is unfair .* got 1.00", {}),
    (OutOfRangeTarget, "ends the run with an error", {}),
    (SharedCounter, "is not deterministic", {}),
    (UndeclaredTarget, "draws a target that it has not declared", {}),
    (m.EmptyJob, "sends nothing", {}),
    (SendsOnce, "loses packets .* send again later", {}),
    (NeverReads, "leaves packets unread", {}),
    (NeverEnds, "stalls .* allow_end", {}),
    (EndlessClock, "does not end", {}),
    (MissingSource, "names the wrong sender", {}),
    (InvalidPathController, "ends the run with an error .* the update was refused", {}),
    (UnseededController, "is not deterministic", {}),
    (m.Controller, "leaves traffic on a failed link", {"reroutes": True}),
]


@pytest.mark.parametrize(
    ("plugin", "message", "options"), FAULTY_PLUGINS, ids=[plugin.__name__ for plugin, *_ in FAULTY_PLUGINS]
)
def test_faulty_plugin_is_detected(plugin, message, options):
    random.seed(0)
    with pytest.raises(testing.CheckFailed, match=f"(?s)^{plugin.__name__} {message}"):
        testing.check(plugin, **options)


def test_fair_and_graphs_options_are_applied():
    testing.check(LowPortFirst, fair=False)
    testing.check(FirstPath, fair=False)
    with pytest.raises(testing.CheckFailed, match=r"graph 0"):
        testing.check(SingleVcRouting, graphs=[nx.path_graph(3)])


FABRIC_PLUGINS = [
    (m.topoAny, "ethernet"),
    (m.WeightedRoundRobin, "ethernet"),
    (m.DijkstraController, "ethernet"),
    *itertools.product([m.NICplugin, m.NetworkLayer, m.UniformTarget, m.TestJob], ["ethernet", "platform"]),
]


@pytest.mark.parametrize(("plugin", "fabric"), FABRIC_PLUGINS, ids=lambda value: getattr(value, "__name__", value))
def test_built_in_component_passes_on_other_fabrics(plugin, fabric):
    assert testing.check(plugin, fabric=fabric) is None


@pytest.mark.parametrize("fabric", ["ethernet", "platform"])
@pytest.mark.parametrize(
    ("plugin", "message"),
    [(DroppingPlugin, "loses packets"), (WrongDestination, "misdelivers"), (NeverEnds, "stalls")],
    ids=["dropping", "misdelivering", "endless"],
)
def test_faulty_plugin_is_detected_on_other_fabrics(plugin, message, fabric):
    with pytest.raises(testing.CheckFailed, match=f"^{plugin.__name__} {message}"):
        testing.check(plugin, fabric=fabric)


@pytest.mark.parametrize("plugin", [m.EthernetNIC, m.Datagrams, m.Dcqcn, m.Tcp, m.Cubic, m.PriorityScheduler, m.Red])
def test_built_in_ethernet_component_passes(plugin):
    assert testing.check(plugin) is None


class NeverRetransmits(m.DaysDcqcn):
    RELIABLE = True


class DropsEverything(m.DropPolicy):
    def picks(self, frame, queue_length):
        return True


@pytest.mark.parametrize(
    ("plugin", "message"), [(NeverRetransmits, "loses packets .ports of 4"), (DropsEverything, "drops every packet")]
)
def test_faulty_ethernet_plugin_is_detected(plugin, message):
    with pytest.raises(testing.CheckFailed, match=f"(?s)^{plugin.__name__} {message}"):
        testing.check(plugin)


@pytest.mark.parametrize(("fabric", "message"), [("platform", "fixed routes"), ("ethrnet", "Did you mean 'ethernet'")])
def test_unsuitable_fabric_is_refused(fabric, message):
    with pytest.raises(m.ConfigError, match=message):
        testing.check(m.topoAny, fabric=fabric)
