"""Runs a YAML experiment, which describes a script's templates as data."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from merlinpy.api import exports
from merlinpy.api.script import session
from merlinpy.api.script.jobs import Job
from merlinpy.api.script.routers import Topology
from merlinpy.api.script.system import System
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, MissingParameterError, suggest_name
from merlinpy.frontends.experiment import yaml_tree
from merlinpy.frontends.experiment.yaml_objects import (
    INVALID_VALUE_ERRORS,
    ObjectFactory,
    format_invalid_value,
    get_entries,
    locate_errors,
)
from merlinpy.frontends.experiment.yaml_tree import Node
from merlinpy.report.run_results import Results

FORMAT = 1
_SECTIONS = ("format", "description", "define", "topology", "jobs", "system", "statistics", "stop_at")

type Overrides = Mapping[str, Any] | Iterable[str]


def run_experiment(path: str, overrides: Overrides = ()) -> Results:
    """`overrides` maps dotted keys to values, or lists "key=value" with the value in YAML."""
    root = _read_experiment(path, overrides)
    sections = get_entries(root)
    factory = ObjectFactory()
    system = _create_system(factory, sections)
    try:
        system.build()
    except ConfigError as error:
        raise _locate_error(error, path, root, factory) from None
    except INVALID_VALUE_ERRORS as error:
        raise ConfigError(f"{path}: {format_invalid_value(error)}") from None
    if "statistics" in sections:
        _enable_statistics(factory, sections["statistics"])
    if "stop_at" in sections and sections["stop_at"].value is not None:
        with locate_errors(sections["stop_at"]):
            session.get_current().graph.stop_at = units.picoseconds(sections["stop_at"].value)
    try:
        return system.run()
    except ConfigError as error:
        raise _locate_error(error, path, root, factory) from None


def read_network(path: str) -> tuple[Any, Any]:
    """Return the topology of the experiment at `path`, and the network interface of its first job."""
    root = _read_experiment(path, ())
    sections, factory = get_entries(root), ObjectFactory()
    factory.topology = factory.create_object(sections["topology"], "topoAny", Topology)
    jobs = sections["jobs"]
    interface_node = get_entries(jobs.value[0] if type(jobs.value) is list else jobs).get("network_interface")
    return factory.topology, interface_node and factory.create_object(interface_node, "LinkControl")


def _read_experiment(path: str, overrides: Overrides) -> Node:
    root = yaml_tree.read_yaml(path)
    if type(root.value) is not dict:
        raise root.make_error("an experiment is a mapping with the keys format, topology and jobs.")
    for key, value in _parse_overrides(overrides):
        yaml_tree.override_value(root, key, value, must_exist=key.startswith("define."))
    root = yaml_tree.expand_aliases(root)
    version_node = root.value.get("format")
    if version_node is not None and version_node.value not in (FORMAT, str(FORMAT)):
        raise version_node.make_error(
            f"this merlinpy reads format {FORMAT}. Write that, or update merlinpy for a newer file."
        )
    for name, node in root.value.items():
        if name not in _SECTIONS:
            raise node.make_error(f"an experiment has no such key. {suggest_name(name, _SECTIONS)}")
    for name in ("topology", "jobs"):
        if name not in root.value or not root.value[name].value:
            raise root.value.get(name, root).make_error(f"an experiment needs a non-empty {name!r}.")
    return root


def _parse_overrides(overrides: Overrides) -> list[tuple[str, Node]]:
    if isinstance(overrides, Mapping):
        return [(key, yaml_tree.build_tree(value, f"the override of {key}")) for key, value in overrides.items()]
    assignments = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, separator, value = text.partition("=")
        if not separator:
            raise ConfigError(f"--set {text}: write KEY=VALUE, such as topology.link_latency=30ns.")
        assignments.append((key.strip(), yaml_tree.parse_value(value, f"--set {text}")))
    return assignments


def _create_system(factory: ObjectFactory, sections: dict[str, Node]) -> System:
    factory.topology = factory.create_object(sections["topology"], "topoAny", Topology)
    with locate_errors(sections["topology"]):
        free_node_count = factory.topology.getNumNodes()
    system = System(topology=factory.topology)
    if "system" in sections and sections["system"].value is not None:
        factory.configure_object(system, sections["system"], get_entries(sections["system"]))
    jobs_node = sections["jobs"]
    for index, node in enumerate(jobs_node.value if type(jobs_node.value) is list else [jobs_node]):
        entries = get_entries(node)
        allocation = entries.pop("allocation", node.copy_with_value("linear"))
        if "size" not in entries and free_node_count <= 0:
            raise node.make_error("no nodes are left for this job. Give each job a size.")
        job_node = node.copy_with_value(entries)
        job = factory.create_object(job_node, "OfferedLoadJob", Job, job_id=index, size=free_node_count)
        arguments = factory.convert_value(allocation, "allocation")
        with locate_errors(allocation):
            system.allocateNodes(job, *(arguments if isinstance(arguments, list) else [arguments]))
        block_size = system._get_block_size()
        free_node_count -= -(-job.getSize() // block_size) * block_size
    return system


def _enable_statistics(factory: ObjectFactory, section: Node) -> None:
    function_names = [name for name in exports.SST_MODULES["sst"] if "Statistic" in name and name[0].islower()]
    for name, node in ({} if section.value is None else get_entries(section)).items():
        if name not in function_names:
            raise node.make_error(f"sst has no such function for statistics. {suggest_name(name, function_names)}")
        factory.call_method(exports.load_export(name), node)


def _locate_error(error: ConfigError, path: str, root: Node, factory: ObjectFactory) -> ConfigError:
    """Locate `error` at the object that lacks a required parameter, or else at the one value or key that it quotes."""
    message = str(error)
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, MissingParameterError):
        cause = cause.__context__  # each prefix of the message adds an exception to the chain
    for template, node in factory.template_nodes:
        if cause and cause.parameter in template._list_attribute_names() and template.getParam(cause.parameter) is None:
            return node.make_error(message)
    nodes = [node for node in root.iterate_subtree() if not node.key.startswith(("define", "description"))]
    quoted_nodes = [node for node in nodes if isinstance(node.value, str) and repr(node.value) in message]
    file_nodes = [node for node in nodes if isinstance(node.value, str) and "." in node.value and node.value in message]
    identifiers = [word for word in re.findall(r"\w+", message) if "_" in word or word == "pattern"]
    key_matches = ([node for node in nodes if node.key.endswith(f".{identifier}")] for identifier in identifiers)
    for candidates in (quoted_nodes, file_nodes, *key_matches):
        if len(candidates) == 1:
            return candidates[0].make_error(message)
    return ConfigError(f"{path}: {message}")
