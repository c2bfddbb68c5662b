"""Parses the SimGrid options in a platform's <config>. Each option is applied, rejected or irrelevant to timing."""

import math
from collections.abc import Mapping

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.flow.resource import Link
from merlinpy.engine.params import number
from merlinpy.platforms import units
from merlinpy.platforms.elements import Element

type _SupportedValues = Mapping[str, tuple[str | float, ...]]

_APPLIED_OPTIONS = ("network/loopback-bw", "network/loopback-lat", "network/TCP-gamma")
# Options that select a sharing model, with their supported values. These options apply to transfers and to tasks.
_COMMON_OPTIONS: _SupportedValues = {"maxmin/concurrency-limit": (-1,)}
_TRANSFER_OPTIONS: _SupportedValues = {
    **_COMMON_OPTIONS,
    "host/model": ("default", "compound"),
    "network/model": ("CM02", "raw"),
    "network/solver": ("maxmin",),
    "network/bandwidth-factor": (1,),
    "network/latency-factor": (1,),
    "network/weight-S": (0,),
    "network/crosstraffic": (0, "no", "off", "false"),
}
# ElastiSim selects ptask_L07 before it loads the platform, and that model reads none of the network options above.
_TASK_OPTIONS: _SupportedValues = {**_COMMON_OPTIONS, "host/solver": ("fairbottleneck",), "disk/solver": ("maxmin",)}
# Prefixes of options for output, numerical precision, SimGrid's runtime, or models that an option above must select.
_NO_EFFECT_PREFIXES = (
    *("bmf/", "cmonkey/", "contexts/", "cpu/", "debug/", "disk/model", "exception/", "maxmin/precision", "model-check"),
    *("network/maxmin-selective-update", "network/optim", "ns3/", "path", "plugin/", "precision/", "smpi/", "storage/"),
    *("surf/precision", "tracing", "vm/"),
)
_MEASUREMENT_PLUGINS = (
    "host_carbon_footprint",
    "host_energy",
    "host_load",
    "link_energy",
    "link_energy_wifi",
    "link_load",
    "vm_load",
)


class PlatformConfig:
    """The parsed <config> options. `window` is the TCP window in bytes, or None if the file sets none."""

    def __init__(self, root: Element) -> None:
        self.properties: dict[str, str] = {}
        self.loopback = Link("__loopback__", 10e9, shared=False)
        self.window: float | None = None
        self._options: dict[str, Element] = {}
        for config in reversed(root.children):  # as in SimGrid, the first <config> that sets an option takes effect
            if config.tag == "config":
                self.properties |= config.get_properties()
                self._options |= {option.attributes["id"].replace("_", "-"): option for option in config.children}
        for name, option in self._options.items():
            self._apply_option(name, option)

    def _apply_option(self, name: str, option: Element) -> None:
        valid_names = [*_APPLIED_OPTIONS, *_TRANSFER_OPTIONS, *_TASK_OPTIONS]
        if name == "network/loopback-bw":
            self.loopback.capacity = option.parse_attribute("value", units.parse_capacity)
        elif name == "network/loopback-lat":
            self.loopback.latency = option.parse_attribute("value", units.parse_time)
        elif name == "network/TCP-gamma":
            self.window = option.parse_attribute("value", _parse_window)
        elif name not in valid_names and name != "plugin" and not name.startswith(_NO_EFFECT_PREFIXES):
            option.raise_error(f"this option is unknown. {suggest_name(name, valid_names)}")

    def check_transfer_model(self) -> None:
        """Raise ConfigError if an option selects another model for transfers than CM02 without cross-traffic."""
        self._check_options(_TRANSFER_OPTIONS, "transfers")

    def check_task_model(self) -> None:
        """Raise ConfigError if an option selects another model for parallel tasks than L07."""
        self._check_options(_TASK_OPTIONS, "parallel tasks")

    def _check_options(self, supported_values: _SupportedValues, subject: str) -> None:
        for name, option in self._options.items():
            text = option.attributes["value"].strip()
            if name == "plugin" and text not in _MEASUREMENT_PLUGINS:
                option.raise_error(f"the plugin {text!r} is not modelled.")
            if name in supported_values and _normalize_value(text) not in supported_values[name]:
                advice = f"Remove the option, or set it to {supported_values[name][0]}."
                option.raise_error(f"{text!r} is not modelled for {subject}. {advice}")


def _normalize_value(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _parse_window(text: str) -> float:
    """Parse a TCP window in bytes. As in SimGrid since 3.34, 0 means unlimited."""
    if (window_bytes := number(text)) < 0:
        raise ConfigError("a window cannot be below 0.")
    return window_bytes or math.inf
