"""topoPlatform: a SimGrid platform as the network of a packet-level run."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from merlinpy.api.script import core
from merlinpy.api.script.routers import Topology
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import several
from merlinpy.network.platform.network import FLIT_BITS, NIC_DELAY, PlatformNetwork
from merlinpy.platforms.loader import load_platform
from merlinpy.platforms.netpoints import Host
from merlinpy.platforms.platform import Platform

_MAX_HOST_LINKS = 16  # number of links that one host can saturate
_SERVICE_ROLES = ("batch_system", "pfs_host")  # ElastiSim's hosts that run no jobs


class topoPlatform(Topology, PlatformNetwork, name="merlin.platform"):
    """A SimGrid platform, whose links are queues and whose routes are source routes."""

    _HAS_OWN_ROUTES = True  # the NIC's source-routing plug-in is therefore omitted
    _platform: Platform | None = None
    _hosts: tuple[str, ...] = ()

    def __init__(self, file: Any = None, hosts: Iterable[str] | None = None, **attributes: Any) -> None:
        """`file` is a path or a loaded platform. `hosts` lists the nodes in order (default: all compute hosts)."""
        super().__init__(**attributes)
        if file is not None:
            if not isinstance(file, str | os.PathLike | Platform):
                raise ConfigError(f"a platform is a file's path or what load_platform() returns, not {file!r}.")
            self._platform = file if isinstance(file, Platform) else load_platform(file)
            self._hosts = tuple(select_job_hosts(self._platform, hosts))

    def __getstate__(self) -> dict[str, Any]:
        """Replace the platform by the path of its file, which `__setstate__` loads again."""
        return super().__getstate__() | {"_platform": self._platform and os.path.abspath(self._platform.path)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_platform": state["_platform"] and load_platform(state["_platform"])})

    @property
    def platform(self) -> Platform:
        if self._platform is None:
            raise ConfigError('topoPlatform needs its file, as in topoPlatform("machine.xml").')
        return self._platform

    @property
    def hosts(self) -> list[str]:
        return list(self._hosts)

    @property
    def nic_bw(self) -> str:
        """A NIC `link_bw` that is never the bottleneck, even if the host has several links."""
        return f"{min(_MAX_HOST_LINKS * self.platform.max_bandwidth, FLIT_BITS / 8 * 1e12):.15g}B/s"

    def getNumNodes(self) -> int:
        return len(self._hosts) if self.platform else 0

    def _schedule_link_change(self, *_: Any) -> None:
        raise ConfigError("a platform's links cannot change during a run.")

    def _build_impl(self, endpoint: Any) -> None:
        latency_names = [name for name in ("link_latency", "host_link_latency") if getattr(self, name) is not None]
        if latency_names or self.router._assigned_names or "router" in self._assigned_names:
            raise ConfigError(f"a platform's file gives its links, so {(*latency_names, 'router')[0]} has no meaning.")
        network = core.Component("platform", self)
        network.addParams({"loaded": self.platform, "host_names": self._hosts})
        for address in range(len(self._hosts)):
            link = core.Link(f"link_host_{address}", f"{NIC_DELAY}ps")
            endpoint._instanceBuildableBackCompat(endpoint, network, f"port{address}", address, {}, link)


def select_job_hosts(platform: Platform, hosts: Iterable[str] | None) -> list[str]:
    """Return `hosts`, or else all hosts except ElastiSim's batch system and file servers, in declaration order."""
    if hosts is None:
        declared_hosts = [net_point for net_point in platform.netpoints.values() if isinstance(net_point, Host)]
        return [host.name for host in declared_hosts if "true" not in map(host.properties.get, _SERVICE_ROLES)]
    host_names = [platform.host(name).name for name in several(str)(hosts)]
    if duplicate_names := [name for name, occurrence_count in Counter(host_names).items() if occurrence_count > 1]:
        raise ConfigError(f"hosts names {duplicate_names[0]!r} twice. A host has one endpoint.")
    return host_names
