"""Deep copies and pickles of templates."""

import copy
import copyreg
from collections.abc import Callable
from typing import Any

from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.table import ForwardingTable, RoutingTable

# The state of earlier builds, which a copy does not inherit.
_BUILD_STATE = (
    *("_cached_params", "_cached_param_sets", "_built_graph", "_graph"),
    *("_deferred_endpoint", "_last_build_key", "_built_network"),
)
_DERIVED_STATE = (*_BUILD_STATE, "_cached_layout", "_cached_plan", "_cluster", "_instances")


def get_script_state(template: object) -> dict[str, Any]:
    """Return the attributes of `template`, without those that builds and runs have derived."""
    return {name: None if name in _DERIVED_STATE else value for name, value in vars(template).items()}


def _reduce_router_graph(graph: RouterGraph) -> Any:
    arguments = graph.names, graph.neighbours, graph.endpoints, graph.terminals, graph.down_links
    return RouterGraph, arguments, {"node_attributes": graph.node_attributes}


copyreg.pickle(RouterGraph, _reduce_router_graph)


def copy_template[T](template: T, memo: dict[int, Any], is_shared: Callable[[type], bool]) -> T:
    """Copy `template` with all that a script can modify. Instances of the classes that `is_shared` are not copied."""
    template_copy = memo[id(template)] = type(template).__new__(type(template))
    for name, value in vars(template).items():
        if name in _BUILD_STATE:
            value = None
        elif name not in ("_instances", "_tables_by_bandwidth"):  # the cached tables belong to the shared graph
            value = _copy_value(value, memo, is_shared)
        vars(template_copy)[name] = value
    return template_copy


def _copy_value(value: Any, memo: dict[int, Any], is_shared: Callable[[type], bool]) -> Any:
    if id(value) in memo:
        return memo[id(value)]
    cls = type(value)
    value_copy: Any
    if cls in (list, tuple, set):
        value_copy = cls(_copy_value(item, memo, is_shared) for item in value)
    elif cls is dict:
        value_copy = {key: _copy_value(item, memo, is_shared) for key, item in value.items()}
    elif isinstance(value, RoutingTable | ForwardingTable):  # their own copies are dicts of all rows
        value_copy = object.__new__(cls)
        vars(value_copy).update(vars(value), _rows=copy.deepcopy(value._rows))
    elif not is_shared(cls):
        return copy.deepcopy(value, memo)
    else:
        return value
    return memo.setdefault(id(value), value_copy)
