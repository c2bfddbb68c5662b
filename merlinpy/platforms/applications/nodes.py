"""Host roles and devices, from ElastiSim's host properties."""

import re
from collections.abc import Callable
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import integer
from merlinpy.platforms import units
from merlinpy.platforms.netpoints import Host
from merlinpy.platforms.platform import Platform

MAX_GPUS = 4096  # maximum GPU count per node


class BurstBuffer(NamedTuple):
    read_bw: float
    write_bw: float
    wide_striping: bool
    flops_per_byte: float


class Devices(NamedTuple):
    """The storage and GPUs of a compute node."""

    pfs_targets: tuple[str, ...]
    burst_buffer: BurstBuffer | None
    num_gpus: int
    flops_per_gpu: float
    gpu_to_gpu_bw: float


class Node(NamedTuple):
    host: Host
    devices: Devices


class Machine:
    """A platform with ElastiSim's host roles. `nodes` maps names to compute nodes, in node id order."""

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        hosts = [platform.host(name) for name in platform.hosts]
        # A cluster's hosts share one mapping of properties, which is parsed once.
        representative_hosts = {id(host.properties): host for host in reversed(hosts)}
        roles = {properties_id: self._get_role(host) for properties_id, host in representative_hosts.items()}
        batch_hosts = [host for host in hosts if roles[id(host.properties)] == "batch_system"]
        if len(batch_hosts) > 1:
            location = self.get_location(batch_hosts[1])
            raise ConfigError(f"{location}: batch_system is true, as it is for {batch_hosts[0].name!r}. Keep one.")
        # Without a dedicated host, the batch system runs on the first host, which keeps its role.
        self.batch_system = next((host.name for host in batch_hosts + hosts[:1]), None)
        self.pfs_hosts = tuple(host.name for host in hosts if roles[id(host.properties)] == "pfs_host")
        devices = {
            properties_id: self._read_devices(host)
            for properties_id, host in reversed(representative_hosts.items())
            if not roles[properties_id]
        }
        self.nodes = {
            host.name: Node(host, devices[id(host.properties)]) for host in hosts if id(host.properties) in devices
        }

    def get_location(self, host: Host) -> str:
        return f"{self.platform.path}, line {host.line}: host {host.name!r}"

    def _get_role(self, host: Host) -> str:
        return next((role for role in ("batch_system", "pfs_host") if self._read_flag(host, role)), "")

    def _read_flag(self, host: Host, name: str) -> bool:
        value = host.properties.get(name, "false")
        if value != "true" and value.lower() not in ("false", "no", "off", "0", ""):
            raise ConfigError(
                f"{self.get_location(host)}: {name} is {value!r}, which ElastiSim reads as false. "
                "Write 'true' or 'false'."
            )
        return value == "true"

    def _read_devices(self, host: Host) -> Devices:
        properties = dict(host.properties)
        if "gpu_to_gpu_bandwidth" in properties:  # ElastiSim's manual has both names
            properties.setdefault("gpu_to_gpu_bw", properties["gpu_to_gpu_bandwidth"])

        def get_optional[T](name: str, parse: Callable[[str], T], default: T) -> T:
            with prefix_errors(f"{self.get_location(host)}: {name}"):
                return parse(properties[name]) if name in properties else default

        def get_required(name: str, parse: Callable[[str], float], reason: str) -> float:
            if not (value := get_optional(name, parse, 0.0)):
                problem = "cannot be zero" if name in properties else "is missing, and is needed"
                raise ConfigError(f"{self.get_location(host)}: the property {name} {problem} since {reason}.")
            return value

        burst_buffer = None
        if self._read_flag(host, "node_local_bb"):
            read_bw = get_required("bb_read_bw", units.parse_bandwidth, "node_local_bb is true")
            write_bw = get_required("bb_write_bw", units.parse_bandwidth, "node_local_bb is true")
            is_wide_striped = self._read_flag(host, "wide_striping")
            flops_per_byte = get_optional("flops_per_byte", units.parse_speed, 0.0) if is_wide_striped else 0.0
            burst_buffer = BurstBuffer(read_bw, write_bw, is_wide_striped, flops_per_byte)
        gpu_count = get_optional("num_gpus", integer(0, MAX_GPUS), 0)
        pfs_targets = get_optional("pfs_targets", self._parse_targets, self.pfs_hosts)
        reason = f"num_gpus is {gpu_count}"
        flops_per_gpu = get_required("flops_per_gpu", units.parse_speed, reason) if gpu_count else 0.0
        gpu_to_gpu_bw = get_required("gpu_to_gpu_bw", units.parse_bandwidth, reason) if gpu_count > 1 else 0.0
        return Devices(pfs_targets, burst_buffer, gpu_count, flops_per_gpu, gpu_to_gpu_bw)

    def _parse_targets(self, text: str) -> tuple[str, ...]:
        host_names = tuple(name for item in re.split("[,;]", text) if (name := item.strip()))
        if not host_names:
            raise ConfigError("the list names no host. Omit the property to use all PFS hosts.")
        for name in host_names:
            if not isinstance(self.platform.netpoints.get(name), Host):
                raise ConfigError(f"there is no host {name!r}. {suggest_name(name, self.pfs_hosts)}")
        return host_names
