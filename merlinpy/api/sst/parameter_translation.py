"""Translates the SST parameters of components that a script creates by type name into merlinpy's parameters."""

from collections.abc import Callable
from typing import Any, ClassVar

from merlinpy.api.script.session import Session
from merlinpy.engine import params, registry
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.graph import ComponentGraph, Node


class Placeholder:
    """An SST component type that `merge_components` combines with others into one merlinpy component."""

    merge_components: ClassVar[Callable[[ComponentGraph, Session], None]]


def translate_params(graph: ComponentGraph, session: Session) -> None:
    """Translate the nodes of `graph` in place. The function is idempotent."""
    type_names = dict.fromkeys(node.kind for node in graph.components.values() if isinstance(node.kind, str))
    component_classes = map(registry.resolve_class, type_names)
    for merge_components in dict.fromkeys(
        cls.merge_components for cls in component_classes if issubclass(cls, Placeholder)
    ):
        merge_components(graph, session)
    routers = [node for node in graph.components.values() if "topology" in node.slots]
    if any(node.kind == "merlin.anytopo" for router in routers for node in router.list_subtree()):
        from merlinpy.api.sst.anytopo_text import translate_anytopo

        translate_anytopo(graph, routers)
    translator = _ParameterTranslator(session)
    for component in graph.components.values():
        translator.translate_node(component)


class _ParameterTranslator:
    def __init__(self, session: Session) -> None:
        self._session = session
        # Each shared set is filtered once: (type name, id) -> (the set, the filtered set).
        self._filtered_sets: dict[tuple[str, int], tuple[object, dict[str, Any]]] = {}
        self._reported_keys: set[tuple[str, str]] = set()
        self._nid_map_job_ids: dict[str, int] = {}
        self._translators: dict[str, Callable[[Node], None]] = {
            "merlin.endpointNIC": self._translate_endpoint_nic,
            "merlin.linkcontrol": self._translate_link_control,
            "merlin.reorderlinkcontrol": self._translate_reorder_link_control,
            "merlin.simple_patterns.empty": lambda node: node.params.update(num_peers=1),
            "merlin.test_nic": self._translate_test_nic,
        }

    def translate_node(self, node: Node) -> None:
        if isinstance(node.kind, str) and node.kind.startswith("merlin."):
            try:
                if node.kind in self._translators:
                    node.inline_shared_params()
                    self._translators[node.kind](node)
                node.params = self._filter_params(node.kind, node.params)
                node.shared_params = tuple(self._filter_shared_set(node.kind, values) for values in node.shared_params)
            except ConfigError as error:
                raise ConfigError(f"{node.name}: {error}") from None
        for slot in node.slots.values():
            for child in slot.values():
                self.translate_node(child)

    def _filter_shared_set(self, type_name: str, values: dict[str, Any]) -> dict[str, Any]:
        if (type_name, id(values)) not in self._filtered_sets:
            self._filtered_sets[type_name, id(values)] = values, self._filter_params(type_name, values)
        return self._filtered_sets[type_name, id(values)][1]

    def _filter_params(self, type_name: str, values: dict[str, Any]) -> dict[str, Any]:
        """Return `values` without the keys that `type_name` does not declare. Each dropped key is reported."""
        params_class = registry.resolve_class(type_name).Params
        fields = params.get_fields(params_class)
        declared_values = {}
        for key, value in values.items():
            if key in fields or params_class.get_scoped_converter(key):
                declared_values[key] = value
            elif (type_name, key) not in self._reported_keys:
                self._session.report_ignored_input(f"{type_name} has no parameter {key!r}", suggest_name(key, fields))
                self._reported_keys.add((type_name, key))
        return declared_values

    def _translate_test_nic(self, node: Node) -> None:
        if "send_untimed_broadcast" in node.params:
            node.params["send_untimed_bcast"] = node.params.pop("send_untimed_broadcast")

    def _translate_link_control(self, node: Node) -> None:
        """Job-relative addressing requires `job_id`. A `nid_map_name` is converted to a synthetic job id."""
        node_params = node.params
        nid_map_name = node_params.pop("nid_map_name", "")
        if "job_id" not in node_params:
            node_params["use_nid_remap"] = bool(nid_map_name)
            if nid_map_name:
                node_params["job_id"] = self._nid_map_job_ids.setdefault(
                    nid_map_name, -(2**30) - len(self._nid_map_job_ids)
                )
        if params.boolean(node_params.get("use_nid_remap", False)) and not {"job_size", "logical_nid"} <= set(
            node_params
        ):
            raise ConfigError("job_size and logical_nid must be set, since packets are addressed within the job.")

    def _translate_reorder_link_control(self, node: Node) -> None:
        """If the networkIF slot is empty, fill it from the `networkIF.` parameters, or else from all parameters."""
        if "networkIF" in node.slots:
            return
        node_params, node.params = node.params, {}
        inner_node = Node(f"{node.name}:networkIF", node_params.pop("networkIF", "merlin.linkcontrol"))
        inner_node.is_anonymous = True
        scoped_values = {key: node_params.pop(key) for key in list(node_params) if key.startswith("networkIF.")}
        inner_node.params = {
            key.removeprefix("networkIF."): value for key, value in scoped_values.items()
        } or node_params
        node.params = node_params if scoped_values else {}
        node.get_mutable_slots()["networkIF"] = {0: inner_node}

    def _translate_endpoint_nic(self, node: Node) -> None:
        """Move the plug-in of each slot in `plugin_names` to the `plugins` slot."""
        for key in ("EP_id", "networkIF"):  # both are derived from the networkIF subcomponent
            node.params.pop(key, None)
        for index, slot_name in enumerate(params.several(str)(node.params.pop("plugin_names", ()))):
            if slot_name not in node.slots:
                raise ConfigError(f"plugin_names has {slot_name!r}, and no slot of that name is filled.")
            slots = node.get_mutable_slots()
            slots.setdefault("plugins", {})[index] = next(iter(slots.pop(slot_name).values()))
