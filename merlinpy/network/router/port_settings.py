"""Resolves a router's parameters and their aliases into per-port settings."""

import copy
from typing import TYPE_CHECKING, Any

from merlinpy.engine import params, registry
from merlinpy.engine.errors import ConfigError, MissingParameterError, suggest_name
from merlinpy.network.router.params import ARBITRATION, BASIC, BY_GROUP, PORT_CONTROL, QOS, RouterParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.network.router.routing_base import Routing

_REQUIRED_PARAMETERS = ("input_buf_size", "output_buf_size")  # set on the router or on every port group


def resolve_aliases(context: ComponentContext) -> None:
    """Copy the scoped parameters `portcontrol.x` and `x:group` to the corresponding RouterParams fields."""
    router_params: RouterParams = context.params
    if isinstance(context.node.kind, str):
        for scoped_name, name in PORT_CONTROL.items():
            default_value = params.get_fields(RouterParams)[name].default
            if getattr(router_params, name) != default_value:
                setattr(router_params, name, default_value)
                context.run_context.add_note(
                    f"{name} has no effect on a router wired by hand, as in SST. Write {scoped_name}."
                )
    elif router_params.qos_settings is not None and router_params.output_arb is None:
        router_params.output_arb = QOS
    for key, value in router_params.scoped.items():
        name, colon, group = key.partition(":")
        if key in PORT_CONTROL:
            setattr(router_params, PORT_CONTROL[key], value)
        elif colon and name in BY_GROUP and value is not None:
            router_params.port_groups = {
                **router_params.port_groups,
                group: {**router_params.port_groups.get(group, {}), name: value},
            }
        elif value is not None:
            short_name = key.removeprefix("portcontrol.")
            suggestion = f"Write {short_name}." if short_name in BY_GROUP else suggest_name(key, PORT_CONTROL)
            context.run_context.add_note(f"{key} has no effect, as in SST. {suggestion}")


def get_port_settings(context: ComponentContext, routing: Routing) -> list[RouterParams]:
    """Return the parameters of each port: the router's, overridden by `port_groups` and `port_bw`."""
    router_params: RouterParams = context.params
    settings_by_port = [router_params] * router_params.num_ports
    if router_params.port_groups:
        settings_by_group = {
            group: _copy_settings(router_params, parameter_values)
            for group, parameter_values in router_params.port_groups.items()
        }
        groups = [routing.port_group(port) for port in range(router_params.num_ports)]
        _get_port_groups(context).update(groups)
        settings_by_port = [settings_by_group.get(group, router_params) for group in groups]
    for port, bandwidth in (router_params.port_bw or {}).items():
        settings_by_port[port] = _copy_settings(settings_by_port[port], {"link_bw": bandwidth})
    for settings in set(settings_by_port):
        for name in _REQUIRED_PARAMETERS:
            if getattr(settings, name) is None:
                raise MissingParameterError(
                    f"{name} must be set. It is: {params.get_fields(RouterParams)[name].metadata['help']}", name
                )
    return settings_by_port


def _copy_settings(settings: RouterParams, parameter_values: dict[str, Any]) -> RouterParams:
    updated_settings = copy.copy(settings)
    vars(updated_settings).update(parameter_values)
    return updated_settings


class _PortGroups(set[str]):
    """The group names of the ports of all routers."""


def _get_port_groups(context: ComponentContext) -> _PortGroups:
    return context.run_context.get_shared(_PortGroups, _PortGroups)


def note_unused_groups(context: ComponentContext) -> None:
    """Raise ConfigError for an entry of `port_groups` that matches no port. Requires all routers to be built.

    SST ignores a parameter such as `link_bw:local`, so that spelling only gets a note.
    """
    port_groups = _get_port_groups(context)
    for group in context.params.port_groups:
        if group not in port_groups:
            choices = f"The topology's groups: {', '.join(sorted(port_groups - {''})) or 'none'}."
            if not any(key.endswith(f":{group}") for key in context.params.scoped):
                raise ConfigError(f"port_groups: no port is in the group {group!r}. {choices}")
            context.run_context.add_note(
                f"The settings of the port group {group!r} have no effect, as in SST. {choices}"
            )


def select_output_arbiter(context: ComponentContext) -> tuple[Any, dict[str, Any]] | None:
    """Return the output arbiter's class and parameters, or None for the ports' built-in round robin."""
    router_params: RouterParams = context.params
    arbiter_kind = router_params.output_arb or BASIC
    parameter_values = {
        name: getattr(router_params, name) for name in ARBITRATION if getattr(router_params, name) is not None
    }
    for name in list(parameter_values):
        if name not in params.get_fields(getattr(registry.resolve_class(arbiter_kind), "Params", params.Params)):
            del parameter_values[name]
            context.run_context.add_note(f"{name} has no effect, as in SST: output_arb is not an arbiter that has it.")
    return None if arbiter_kind == BASIC and not parameter_values else (arbiter_kind, parameter_values)
