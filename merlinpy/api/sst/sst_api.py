"""The functions of the `sst` module for statistics, shared parameters and process information."""

import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from merlinpy.api.script import session
from merlinpy.api.script.core import findComponentByName, parse_load_level
from merlinpy.api.script.statistic_groups import Options, filter_options
from merlinpy.api.script.statistic_output import OutputOptions
from merlinpy.api.sst.parameter_translation import Placeholder
from merlinpy.engine import registry
from merlinpy.engine.errors import ConfigError, suggest_name


def _list_nodes() -> list[Any]:
    return [node for component in session.get_current().graph.components.values() for node in component.list_subtree()]


def _get_node(name: str) -> Any:
    node = findComponentByName(name)
    if node is None:
        suggestion = suggest_name(name, session.get_current().graph.components)
        raise ConfigError(f"there is no component named {name!r}. {suggestion}")
    return node


def _find_nodes_by_type(name: str) -> list[Any]:
    try:
        component_class = registry.find_class(name, object)
    except ConfigError as error:
        session.get_current().report_ignored_input("a statistics call names an unknown component type", str(error))
        return []
    nodes = [node for node in _list_nodes() if issubclass(registry.resolve_class(node.kind), component_class)]
    if not nodes and issubclass(component_class, Placeholder):
        session.get_current().emit_warning(
            f"{name} has no statistics here: all of an Ember job's belong to firefly.nic."
        )
    return nodes


def enableAllStatisticsForAllComponents(options: Options = None) -> None:
    for node in _list_nodes():
        node.enableAllStatistics(options)


def enableAllStatisticsForComponentName(name: str, options: Options = None, apply_to_children: bool = False) -> None:
    _get_node(name).enableAllStatistics(options, apply_to_children)


def enableStatisticsForComponentName(
    name: str, statistics: Iterable[str] | str, options: Options = None, apply_to_children: bool = False
) -> None:
    _get_node(name).enableStatistics(statistics, options, apply_to_children)


def enableAllStatisticsForComponentType(kind: str, options: Options = None, apply_to_children: bool = False) -> None:
    for node in _find_nodes_by_type(kind):
        node.enableAllStatistics(options, apply_to_children)


def enableStatisticsForComponentType(
    kind: str, statistics: Iterable[str] | str, options: Options = None, apply_to_children: bool = False
) -> None:
    for node in _find_nodes_by_type(kind):
        node.enableStatistics(statistics, options, apply_to_children)


enableStatisticForComponentName = enableStatisticsForComponentName
enableStatisticForComponentType = enableStatisticsForComponentType


def setStatisticLoadLevel(level: int) -> None:
    session.get_current().graph.statistic_level = parse_load_level(level)


def setStatisticLoadLevelForComponentName(name: str, level: int, apply_to_children: bool = False) -> None:
    _get_node(name).setStatisticLoadLevel(level, apply_to_children)


def setStatisticLoadLevelForComponentType(kind: str, level: int, apply_to_children: bool = False) -> None:
    for node in _find_nodes_by_type(kind):
        node.setStatisticLoadLevel(level, apply_to_children)


def setStatisticOutput(kind: str, options: Options = None) -> None:
    graph = session.get_current().graph
    graph.statistic_output = kind
    if options is not None:
        graph.statistic_options = filter_options(OutputOptions, options)


def setStatisticOutputOption(key: str, value: Any) -> None:
    setStatisticOutputOptions({key: value})


def setStatisticOutputOptions(options: Mapping[str, Any]) -> None:
    session.get_current().graph.statistic_options.update(filter_options(OutputOptions, options))


def addGlobalParam(name: str, key: str, value: Any) -> None:
    addGlobalParams(name, {key: value})


def addGlobalParams(name: str, params: Mapping[str, Any]) -> None:
    session.get_current().graph.shared_params.setdefault(name, {}).update(params)


addSharedParam = addGlobalParam
addSharedParams = addGlobalParams


def getMPIRankCount() -> int:
    return 1


def getMyMPIRank() -> int:
    return 0


def getThreadCount() -> int:
    return 1


def setThreadCount(count: int) -> int:
    """No effect: results do not depend on the thread count. Returns the previous count."""
    return 1


def setCallPythonFinalize(state: bool) -> None:
    """No effect: the setting applies only to SST's embedded interpreter."""


def getElapsedExecutionTime() -> Any:
    from merlinpy.api.sst.unit_algebra import UnitAlgebra

    return UnitAlgebra(f"{time.monotonic() - session.get_current().start_time:f}s")


def getLocalMemoryUsage() -> Any:
    import resource

    from merlinpy.api.sst.unit_algebra import UnitAlgebra

    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return UnitAlgebra(f"{peak_memory}{'B' if sys.platform == 'darwin' else 'KiB'}")


def exit() -> NoReturn:
    """Terminate the script with a failure status."""
    sys.exit("the script called sst.exit()")
