"""Summarizes the configuration of a run, in a size independent of the network's."""

import math
import os
from collections.abc import Mapping
from fractions import Fraction
from operator import itemgetter
from typing import Any, NamedTuple

from merlinpy.engine import params, units
from merlinpy.engine.component import BaseComponent
from merlinpy.engine.context import RunContext
from merlinpy.network.fabric import Fabric, SwitchInfo
from merlinpy.report.results.bottlenecks import format_bandwidth
from merlinpy.report.results.model import ComponentSettings, RouterInfo

_MAX_ITEMS = 64  # longer lists and dicts are reported by length
_MAX_VALUES = 8  # distinct values listed for one parameter of a group
_POSITION_ATTRIBUTES = ("x", "y", "Longitude", "Latitude", "level", "group")


class _Group(NamedTuple):
    """The components of one process that have the same class and were created by the same script object."""

    class_name: str
    first_component_id: int  # sort key
    size: int
    common: dict[str, Any]
    overrides: dict[str, list[tuple[int, Any]]]  # component id and value, for each parameter set per component


def collect_component_settings(context: RunContext) -> list[ComponentSettings]:
    """Return the parameters, defaults included, of the components grouped by class and by script object."""
    first_names: dict[object, str] = {}  # equal in all processes, because every process creates all prototypes
    for component in context.prototypes if context.is_distributed else ():
        first_names.setdefault(_get_group_key(component), component.name)
    member_components: dict[object, list[BaseComponent]] = {}
    for component in context.components:
        if component not in context.implicit_components:
            member_components.setdefault(_get_group_key(component), []).append(component)
    groups: dict[object, list[_Group]] = {}
    local_groups = []
    for key, components in member_components.items():
        group = _make_group(components)
        local_groups.append((group.first_component_id, (first_names.get(key, components[0].name), group)))
    for name, group in context.allgather_sorted(local_groups):
        groups.setdefault((name, group.class_name), []).append(group)
    merged_settings: dict[str, ComponentSettings] = {}
    for matching_groups in groups.values():
        settings = ComponentSettings(matching_groups[0].class_name, 0, _merge_parameters(matching_groups))
        merged_settings.setdefault(repr(settings), settings).count += sum(group.size for group in matching_groups)
    return list(merged_settings.values())


def _get_group_key(component: BaseComponent) -> object:
    shared_params = component._context.node.shared_params
    return type(component), id(shared_params[0]) if shared_params else 0


def _make_group(member_components: list[BaseComponent]) -> _Group:
    context = member_components[0]._context
    fields = {
        name: field for name, field in params.get_fields(context.cls.Params).items() if not field.metadata["internal"]
    }
    parameter_values = {name: field.metadata["default"] for name, field in fields.items()}
    for shared_params in context.node.shared_params:
        parameter_values |= {name: value for name, value in shared_params.items() if name in fields}
    contexts = [component._context for component in reversed(member_components)]
    overrides = {}
    for name in fields.keys() & set().union(*[context.node.params for context in contexts]):
        component_values = {
            id(value := context.node.params.get(name, parameter_values[name])): (context.component_id, value)
            for context in contexts
        }
        overrides[name] = [(component_id, describe_value(value)) for component_id, value in component_values.values()]
    common_values = {name: describe_value(value) for name, value in parameter_values.items()}
    return _Group(
        context.cls.__name__,
        member_components[0]._context.component_id,
        len(member_components),
        common_values,
        overrides,
    )


def _merge_parameters(groups: list[_Group]) -> dict[str, Any]:
    settings = dict(groups[0].common)
    for name in set().union(*[group.overrides for group in groups]):
        component_values = [
            pair
            for group in groups
            for pair in group.overrides.get(name, [(group.first_component_id, group.common[name])])
        ]
        distinct_values = list(
            {repr(value): value for _, value in sorted(component_values, key=itemgetter(0))}.values()
        )
        description = (
            {"one_of": distinct_values}
            if len(distinct_values) <= _MAX_VALUES
            else f"{len(distinct_values):,} different values"
        )
        settings[name] = distinct_values[0] if len(distinct_values) == 1 else description
    return {name: value for name, value in settings.items() if value is not None}


def describe_value(value: Any) -> Any:
    """Return a deterministic JSON-compatible form of `value`. An object is represented by its class name."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        return value if isinstance(value, int) or math.isfinite(value) else str(value)
    if isinstance(value, os.PathLike | Fraction):
        return str(value)
    if type(value).__module__ == "numpy" and value.size <= _MAX_ITEMS:
        return describe_value(value.tolist())
    if isinstance(value, list | tuple | range | dict):
        if len(value) > _MAX_ITEMS:
            return f"{type(value).__name__} of {len(value):,} items"
        if isinstance(value, Mapping):
            return {str(name): describe_value(item) for name, item in value.items()}
        return [describe_value(item) for item in value]
    return value.__name__ if isinstance(value, type) else type(value).__name__


def collect_link_settings(fabrics: list[Fabric]) -> list[ComponentSettings]:
    return [
        ComponentSettings(
            "link to an endpoint" if is_downlink else "link between routers",
            port_count if is_downlink else -(-port_count // 2),
            {"bandwidth": format_bandwidth(bandwidth), "latency": units.format_time(latency)},
        )
        for fabric in fabrics
        for (is_downlink, bandwidth, latency), port_count in fabric.count_link_types().most_common(_MAX_ITEMS)
    ]


def get_router_info(switch: SwitchInfo) -> RouterInfo:
    attributes = switch.routing._get_position()
    position = {key: describe_value(attributes[key]) for key in _POSITION_ATTRIBUTES if key in attributes}
    return RouterInfo(switch.routing.get_router_name(), switch.endpoint_count, position)
