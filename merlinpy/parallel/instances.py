"""Makes a template's `instances` list the components of all processes, from `finish` on.

Remote components are represented by replicas, which receive a copy of their attributes.
"""

import pickle
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from merlinpy.api.script.template import InstanceList, Template
from merlinpy.engine.component import BaseComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.simulation import Simulation
from merlinpy.parallel import serialization

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.engine.graph import ComponentGraph
    from merlinpy.parallel.communicator import Communicator

type _State = dict[str, bytes | None]  # None for a value that cannot be pickled


def is_read_at_finish(context: RunContext) -> bool:
    """Whether any component has a user-defined `finish`, which might read `instances`."""
    classes = {type(component) for component in context.components if isinstance(component, Template)}
    defining_classes = {next(base for base in cls.__mro__ if "finish" in vars(base)) for cls in classes}
    return any(context.allgather_values(any(not cls.__module__.startswith("merlinpy.") for cls in defining_classes)))


class RemoteInstances:
    """Construction is a collective operation. The replicas are built only if `instances` is read."""

    def __init__(self, graph: ComponentGraph, context: RunContext | None, communicator: Communicator) -> None:
        self._graph = graph
        self._local_components = {component.name: component for component in context.components} if context else {}
        local_states = {
            name: _serialize_state(component)
            for name, component in self._local_components.items()
            if isinstance(component, Template)
        }
        self._states: dict[str, _State] = {}
        for peer_states in communicator.allgather_values(local_states):
            self._states |= peer_states
        InstanceList.get_remote_instances = self._list_instances
        key: Any
        for key, instances in context._shared_objects.items() if context and context.is_distributed else ():
            if isinstance(instances, InstanceList):
                instances.gather_instances = partial(self._list_instances, key[1])

    @cached_property
    def _replica_context(self) -> RunContext:
        return Simulation(self._graph, is_replica=True).context

    def _list_instances(self, template_id: int) -> list[Any]:
        replicas = self._replica_context.get_shared((InstanceList, template_id), InstanceList)
        for replica in replicas:
            if replica.name not in self._local_components:
                for name, value in self._states.get(replica.name, {}).items():
                    if value is None:
                        vars(replica).pop(name, None)
                    else:
                        vars(replica)[name] = pickle.loads(value)
        return [self._local_components.get(replica.name, replica) for replica in replicas]


def _serialize_state(component: Any) -> _State:
    """Pickle the attributes of `component`, except components and template values, which the replica already has."""
    template_attributes = getattr(component._context.node.kind, "__dict__", {})
    state: _State = {}
    for name, value in vars(component).items():
        is_template_value = name in template_attributes and template_attributes[name] is value
        if not (is_template_value or isinstance(value, BaseComponent | Template | InstanceList)):
            try:
                state[name] = serialization.dumps(value)
            except ConfigError:
                state[name] = None
    return state
