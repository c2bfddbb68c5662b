"""The one table of public names. The modules `merlinpy`, `sst` and `sst.merlin.*` and the type stub derive from it.

To add a built-in component, write its module and add a row here. Nothing is imported until its name is used.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from merlinpy.engine import registry


class ScriptClass:
    """A script class without methods, generated as `class NAME(base, component, name=type_name)`.

    `base` is another row's name. `component` is "module:Class". `attributes` become class attributes.
    """

    def __init__(self, base: str, component: str, type_name: str = "", **attributes: object) -> None:
        self.base = base
        self.component = component
        self.type_name = type_name
        self.attributes = attributes


def _create_job_row(component: str, type_name: str, name_prefix: str) -> ScriptClass:
    return ScriptClass("Job", f"traffic.{component}", type_name, _NAME_PREFIX=name_prefix, __test__=False)


def _create_rows(module: str, names: str) -> dict[str, str]:
    """Return a row for each of the space-separated `names` that `module` defines."""
    return {name: f"{module}:{name}" for name in names.split()}


type Rows = Mapping[str, str | ScriptClass]
"""Maps a public name to a ScriptClass, or to its definition as "module:attribute", relative to merlinpy."""

SST_MODULES: dict[str, Rows] = {
    "sst": {
        **_create_rows(
            "api.script.core", "Component Link SubComponent findComponentByName popNamePrefix pushNamePrefix"
        ),
        **_create_rows("api.script.statistic_groups", "StatisticGroup StatisticOutput"),
        **_create_rows("api.sst.program_options", "getProgramOptions setProgramOption setProgramOptions"),
        **_create_rows("api.sst.unit_algebra", "UnitAlgebra"),
        **_create_rows(
            "api.sst.sst_api",
            """addGlobalParam addGlobalParams addSharedParam addSharedParams enableAllStatisticsForAllComponents
            enableAllStatisticsForComponentName enableAllStatisticsForComponentType enableStatisticForComponentName
            enableStatisticForComponentType enableStatisticsForComponentName enableStatisticsForComponentType exit
            getElapsedExecutionTime getLocalMemoryUsage getMPIRankCount getMyMPIRank getThreadCount
            setCallPythonFinalize setStatisticLoadLevel setStatisticLoadLevelForComponentName
            setStatisticLoadLevelForComponentType setStatisticOutput setStatisticOutputOption setStatisticOutputOptions
            setThreadCount""",
        ),
    },
    "sst.merlin.base": {
        **_create_rows("api.script.routers", "RouterTemplate Topology hr_router"),
        **_create_rows("api.script.interfaces", "NetworkInterface serialize_routing_entry"),
        **_create_rows("api.script.jobs", "Buildable EmptyJob Job"),
        **_create_rows("api.script.platforms", "PlatformDefinition"),
        **_create_rows("api.script.system", "DeferredEndpoint System SystemEndpoint"),
        **_create_rows("api.sst.template_base", "LockedWriteError TemplateBase"),
        **_create_rows("api.script.optimum", "optimum"),
        **_create_rows("engine.params", "Params declare param"),
        **_create_rows("engine.request", "Request"),
        **_create_rows("engine.statistics", "Statistic"),
        **_create_rows("network.control.links", "LinkEvent"),
        **_create_rows("network.control.route_installer", "UpdateError"),
        **_create_rows("network.control.view", "View"),
        "units": "engine.units:",
        "Model": ScriptClass("Template", "engine.component:Component"),
        "Arbiter": ScriptClass("Template", "network.router.arbiters:Arbiter"),
        "AgeArbiter": ScriptClass("Arbiter", "network.router.arbiters:AgeArbiter", "merlin.xbar_arb_age"),
        "InfiniteLruArbiter": ScriptClass(
            "Arbiter", "network.router.arbiters:InfiniteLruArbiter", "merlin.xbar_arb_lru_infx"
        ),
        "LruArbiter": ScriptClass("Arbiter", "network.router.arbiters:LruArbiter", "merlin.xbar_arb_lru"),
        "RandomArbiter": ScriptClass("Arbiter", "network.router.arbiters:RandomArbiter", "merlin.xbar_arb_rand"),
        "RoundRobinArbiter": ScriptClass("Arbiter", "network.router.arbiters:RoundRobinArbiter", "merlin.xbar_arb_rr"),
        "OutputArbiter": ScriptClass("Template", "network.router.output_arbiters:OutputArbiter"),
        "BasicOutputArbiter": ScriptClass(
            "OutputArbiter", "network.router.output_arbiters:BasicOutputArbiter", "merlin.arb.output.basic"
        ),
        "QosOutputArbiter": ScriptClass(
            "OutputArbiter", "network.router.output_arbiters:QosOutputArbiter", "merlin.arb.output.qos.multi"
        ),
        "Controller": ScriptClass("Template", "network.control.controller:Controller"),
        "DijkstraController": ScriptClass(
            "Controller", "network.control.dijkstra:DijkstraController", "merlin.DijkstraController"
        ),
    },
    "sst.merlin.interface": {
        **_create_rows(
            "api.script.interfaces",
            "EndpointNIC LinkControl NICplugin NetworkLayer ReorderLinkControl SourceRoutingNIC SourceRoutingPlugin",
        ),
        **_create_rows("network.nics.address_map", "BROADCAST"),
        "SRRequest": "engine.request:Request",
        "DemandMatrixPlugin": ScriptClass(
            "NICplugin", "network.nics.demand_matrix:DemandMatrix", "merlin.demandMatrixPlugin"
        ),
        "PathSelector": ScriptClass("Template", "network.routing.selectors:PathSelector"),
        "RandomWeighted": ScriptClass(
            "PathSelector", "network.routing.selectors:RandomWeighted", "merlin.random_weighted"
        ),
        "WeightedRoundRobin": ScriptClass(
            "PathSelector", "network.routing.selectors:WeightedRoundRobin", "merlin.weighted_round_robin"
        ),
    },
    "sst.merlin.targetgen": {
        **_create_rows("api.script.patterns", "TargetGenerator"),
        **{
            f"{name}Target": ScriptClass("TargetGenerator", f"traffic.patterns:{name}", f"merlin.targetgen.{type_name}")
            for name, type_name in {
                "BitComplement": "bit_complement",
                "HotSpot": "hot_spot",
                "Matrix": "matrix",
                "Permutation": "permutation",
                "Shift": "shift",
                "Tornado": "tornado",
                "Transpose": "transpose",
                "Uniform": "uniform",
                "WorstCase": "worst_case",
            }.items()
        },
    },
    "sst.merlin.topology": {
        **_create_rows("api.script.topo_any", "topoAny"),
        **_create_rows("api.script.topo_classic", "topoDragonFly topoFatTree topoHyperX topoMesh topoSingle topoTorus"),
        **_create_rows("api.script.topo_polar", "topoPolarFly topoPolarStar"),
    },
    "sst.merlin.endpoint": {
        "BackgroundTrafficJob": _create_job_row(
            "merlin.background:Background", "merlin.background_traffic", "background"
        ),
        "BisectionJob": _create_job_row("merlin.bursts:Bisection", "merlin.bisection_test", "bisectionNic"),
        "IncastJob": _create_job_row("merlin.bursts:Incast", "merlin.simple_patterns.incast", "incast"),
        "MessageJob": _create_job_row("collectives.endpoint:ProgramRank", "merlin.message_job", "rank"),
        "OfferedLoadJob": _create_job_row("offered_load:OfferedLoad", "merlin.offered_load", "offered_load"),
        "PointToPointJob": _create_job_row("merlin.bursts:PointToPoint", "merlin.pt2pt_test", "pt2ptNic"),
        "ShiftJob": _create_job_row("merlin.shift:ShiftNic", "merlin.shift_nic", "shiftNic"),
        "TestJob": _create_job_row("merlin.all_to_all:TestNic", "merlin.test_nic", "testNic"),
        "TraceJob": _create_job_row("trace:Trace", "merlin.trace", "trace"),
        **_create_rows("api.script.traffic_generator", "TrafficGenJob"),
        **_create_rows("api.script.message_jobs", "CollectiveJob"),
    },
}

EXTENSIONS: Rows = {
    **_create_rows("api.script.ethernet", "EthernetNIC EthernetSwitch FlowJob"),
    "Scheduler": ScriptClass("Template", "network.ethernet.schedulers:Scheduler"),
    "DrrScheduler": ScriptClass("Scheduler", "network.ethernet.schedulers:DeficitRoundRobin", "DrrScheduler"),
    "FifoScheduler": ScriptClass("Scheduler", "network.ethernet.schedulers:FifoScheduler", "FifoScheduler"),
    "PriorityScheduler": ScriptClass("Scheduler", "network.ethernet.schedulers:StrictPriority", "PriorityScheduler"),
    "VirtualClockScheduler": ScriptClass(
        "Scheduler", "network.ethernet.schedulers:VirtualClock", "VirtualClockScheduler"
    ),
    "WfqScheduler": ScriptClass("Scheduler", "network.ethernet.schedulers:WeightedFairQueueing", "WfqScheduler"),
    "WrrScheduler": ScriptClass("Scheduler", "network.ethernet.schedulers:WeightedRoundRobin", "WrrScheduler"),
    "DropPolicy": ScriptClass("Template", "network.ethernet.drop_policies:DropPolicy"),
    "Ecn": ScriptClass("DropPolicy", "network.ethernet.drop_policies:Ecn", "Ecn"),
    "EcnThreshold": ScriptClass("DropPolicy", "network.ethernet.drop_policies:EcnThreshold", "EcnThreshold"),
    "Red": ScriptClass("DropPolicy", "network.ethernet.drop_policies:Red", "Red"),
    "TailDrop": ScriptClass("DropPolicy", "network.ethernet.drop_policies:TailDrop", "TailDrop"),
    "Trimming": ScriptClass("DropPolicy", "network.ethernet.trimming:Trimming", "Trimming"),
    "Transport": ScriptClass("Template", "network.transports.flow:Transport"),
    **_create_rows("network.transports.flow", "TransportReceiver"),
    "Datagrams": ScriptClass("Transport", "network.transports.flow:Datagrams", "Datagrams"),
    "Roce": ScriptClass("Transport", "network.transports.roce:Roce", "Roce"),
    "Dcqcn": ScriptClass("Roce", "network.transports.dcqcn:Dcqcn", "Dcqcn"),
    "NicDcqcn": ScriptClass("Roce", "network.transports.nic_dcqcn:NicDcqcn", "NicDcqcn"),
    "DaysDcqcn": ScriptClass("Transport", "network.transports.days_dcqcn:DaysDcqcn", "DaysDcqcn"),
    "Tcp": ScriptClass("Transport", "network.transports.tcp:Tcp", "Tcp"),
    "Uet": ScriptClass("Transport", "network.transports.uet.sender:Uet", "Uet"),
    **_create_rows("network.transports.uet.receiver", "UetReceiver"),
    **{
        name: ScriptClass(base, f"network.transports.uet.{module}:{name}", name)
        for base, module, names in (
            ("Template", "congestion", "UetCongestionControl"),
            ("UetCongestionControl", "congestion", "Nscc UetDctcp"),
            ("Template", "entropy", "EntropySelector"),
            ("EntropySelector", "entropy", "BitmapEntropy LegacyRepsEntropy MixedEntropy ObliviousEntropy RepsEntropy"),
            ("NICplugin", "plugin", "EntropyPlugin"),
        )
        for name in names.split()
    },
    "CongestionControl": ScriptClass("Template", "network.transports.congestion:CongestionControl"),
    "Bbr": ScriptClass("CongestionControl", "network.transports.bbr:Bbr", "Bbr"),
    "Cubic": ScriptClass("CongestionControl", "network.transports.congestion:Cubic", "Cubic"),
    "Reno": ScriptClass("CongestionControl", "network.transports.congestion:Reno", "Reno"),
    "Dctcp": ScriptClass("Reno", "network.transports.congestion:Dctcp", "Dctcp"),
    "ProgramJob": _create_job_row("programs.endpoint:TimedProgramRank", "ProgramJob", "rank"),
    "TrainingJob": _create_job_row("training.endpoint:TrainingRank", "TrainingJob", "rank"),
    **_create_rows("traffic.programs.program", "Program"),
    "PacketSource": ScriptClass("Template", "traffic.flows.sources:PacketSource", "PacketSource"),
    **_create_rows("api.script.libraries", "Nccl"),
    **_create_rows("traffic.collectives.library", "CollectiveLibrary CollectivePlan"),
    **_create_rows("api.script.replay_job", "ReplayJob"),
    **_create_rows("frontends.replay", "replay"),
    **_create_rows("api.script.topo_cluster", "topoCluster"),
    **_create_rows("api.script.topo_clos", "topoClos"),
    **_create_rows("api.script.topo_platform", "topoPlatform"),
    **_create_rows("api.script.stepping", "SteppedSimulation"),
    **_create_rows("api.script.template", "Template"),
    **_create_rows("api.class_registry", "component_class"),
    **_create_rows("engine.errors", "ComponentError ConfigError Interrupted MerlinError StallError"),
    **_create_rows("engine.flow.engine", "FlowEngine"),
    **_create_rows("frontends", "run"),
    **_create_rows("frontends.sweeps", "sweep"),
    **_create_rows("platforms.loader", "load_platform"),
    **_create_rows("report.run_results", "Results load_results"),
    **_create_rows("tools.cost.flow_model", "FlowModel"),
}
"""The names that `merlinpy` exports in addition to those of the SST modules."""

EMBER: Rows = {
    **_create_rows("api.sst.ember_job", "BasicNicConfiguration EmberMPIJob EmberNullJob FireflyHades"),
    **_create_rows("traffic.ember.motifs", "Motif"),
}
"""The names of `sst.ember` and `sst.firefly`."""

PUBLIC: Rows = {
    name: row for rows in (*SST_MODULES.values(), EXTENSIONS) for name, row in rows.items() if name != "exit"
}
"""The public names of the `merlinpy` package."""

# `from merlinpy import *` omits the names that few programs use.
STAR_NAMES = sorted(
    PUBLIC.keys()
    - {
        "FlowEngine",
        "FlowModel",
        "SteppedSimulation",
        "UnitAlgebra",
        "load_platform",
        "sweep",
        "topoCluster",
        "Nccl",
        "ReplayJob",
        "replay",
        "CollectiveLibrary",
        "CollectivePlan",
        "topoPlatform",
        "Template",
    }
)

_ALL_ROWS = {**SST_MODULES["sst"], **PUBLIC, **EMBER}


def _import_definition(source: str) -> Any:
    module_name, _, attribute = source.partition(":")
    module = import_module(f"merlinpy.{module_name}")
    return getattr(module, attribute) if attribute else module


@cache
def load_export(name: str) -> Any:
    """Import or generate the object of the row `name`."""
    row = _ALL_ROWS[name]
    if isinstance(row, str):
        return _import_definition(row)
    base = load_export(row.base)
    namespace = {"__module__": "merlinpy", **row.attributes}
    return type(base)(name, (base, _import_definition(row.component)), namespace, name=row.type_name)


def list_script_class_names() -> list[str]:
    """Return the names of the rows that can be script classes: the generated ones and those that `api` defines."""
    return [name for name, row in PUBLIC.items() if not isinstance(row, str) or row.startswith("api.script.")]


def load_built_in(type_name: str) -> None:
    """Register the built-in component `type_name`. If there is none, all built-in components are registered."""
    if type_name.partition(".")[0] in ("ember", "firefly"):
        _import_definition("api.sst.ember_wiring:")
    row_names = [name for name, row in PUBLIC.items() if not isinstance(row, str) and row.type_name == type_name != ""]
    for name in row_names or list_script_class_names():
        if registry.is_registered(type_name):
            return
        load_export(name)


registry.built_in_loaders.append(load_built_in)
