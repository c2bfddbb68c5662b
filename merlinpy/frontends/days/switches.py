"""Creates the switches of a Days config from its `[switch]` and `[link]` tables."""

from typing import Any

from merlinpy import api
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.topology import get_rail_fabric
from merlinpy.frontends.days.version2_keys import Ecn

_NANOSECOND = 1000
_WEIGHTED_SCHEDULERS = {"DRR": api.DrrScheduler, "WRR": api.WrrScheduler, "WFQ": api.WfqScheduler}


def create_switch(config: keys.Config, notes: list[str], tier: str = "asw") -> api.EthernetSwitch:
    """`tier` selects the PFC thresholds of a rail fabric: asw for a leaf, or psw for a spine."""
    fabric, is_version_2 = get_rail_fabric(config), config.days_version == 2
    if (fabric is None) == (config.switch.port_rate is None):
        raise ConfigError("switch: port_rate must be set, except on a SpectrumX topology, which has its own rates.")
    drop_policy = _create_ecn_policy(config) if is_version_2 else _create_drop_policy(config, notes)
    try:
        scheduler = _create_scheduler(config.switch)
    except ConfigError as error:
        raise ConfigError(f"switch: {error.__context__ or error}") from None  # the context omits the class name
    return api.EthernetSwitch(
        link_bw=f"{fabric.nic_rate_bps if fabric else config.switch.port_rate:f}b/s",
        capacity=0 if is_version_2 and drop_policy else config.switch.capacity,
        scheduler=scheduler,
        drop_policy=drop_policy,
        plain_host_ports=not is_version_2,
        time_grain=f"{max(config.time_quantum_ns, 1) * _NANOSECOND}ps",
        **_get_static_pfc_parameters(config.link, tier) if is_version_2 else _get_pfc_parameters(config.link),
    )


def _create_scheduler(switch: keys.Switch) -> api.Scheduler | None:
    if switch.discipline == "SP":
        return api.PriorityScheduler(classes_by="flow", priorities=switch.priorities)
    if switch.discipline == "VirtualClock":
        return api.VirtualClockScheduler(classes_by="flow", vticks=switch.vticks, equal_tags="heap")
    scheduler_class = _WEIGHTED_SCHEDULERS.get(switch.discipline)
    return scheduler_class(classes_by="flow", weights=switch.weights or []) if scheduler_class else None


def _create_drop_policy(config: keys.Config, notes: list[str]) -> api.DropPolicy | None:
    policy_name, configured_threshold = config.switch.drop, config.switch.ecn_threshold
    if policy_name == "TailDrop" or config.switch.capacity == 0:
        return None
    if policy_name == "ECN_THRESHOLD":
        threshold = 0.8 if configured_threshold <= 0 else min(configured_threshold, 1)
        if threshold != configured_threshold:
            problem = f"ecn_threshold = {configured_threshold:g} is outside the range (0, 1]"
            notes.append(f"{problem}, and is read as {threshold:g}.")
        return api.EcnThreshold(threshold=threshold)
    return api.Red(ecn=policy_name == "RED_ECN", idle_decay=False, seed=config.seed)


def _create_ecn_policy(config: keys.Config) -> api.DropPolicy | None:
    switch = config.switch
    if bool(switch.ecn) + bool(switch.ecn_by_rate) != bool(switch.ecn_capacity_bytes):
        raise ConfigError("switch: ecn_capacity_bytes goes with exactly one of ecn and ecn_by_rate.")
    if switch.ecn_capacity_bytes is None:
        return None

    def get_thresholds(ecn: Ecn) -> dict[str, Any]:  # Days marks from a threshold on, and `api.Ecn` above it
        return {"kmin": f"{ecn.kmin_bytes - 1}B", "kmax": f"{ecn.kmax_bytes - 1}B", "pmax": ecn.pmax}

    by_bandwidth = {f"{row.rate_bps}b/s": get_thresholds(row) for row in switch.ecn_by_rate}
    thresholds = get_thresholds(switch.ecn) if switch.ecn else {"by_bandwidth": by_bandwidth}
    return api.Ecn(mark_on=switch.ecn_mark, max_queue=f"{switch.ecn_capacity_bytes}B", seed=config.seed, **thresholds)


def _get_static_pfc_parameters(link: keys.Link | None, tier: str) -> dict[str, Any]:
    if link is None or link.mode == "None":
        return {}
    if link.mode == "Credit" or link.pfc is None:
        raise ConfigError("link: the mode must be None, or Pfc with the table pfc. Credits are not modelled.")
    thresholds = next((row for row in link.pfc.by_tier if row.tier == tier), link.pfc)
    if link.pfc.by_tier and thresholds is link.pfc:
        raise ConfigError(f"link: pfc: by_tier has no row for {tier!r}.")
    return {
        "pfc": True,
        "pfc_until_departure": True,
        "xoff": [f"{size}B" for size in thresholds.xoff],
        "xon": [f"{size}B" for size in thresholds.xon],
        "pause_quanta": [
            quanta * bool(xoff) for quanta, xoff in zip(link.pfc.pause_quanta, thresholds.xoff, strict=True)
        ],
    }


def _get_pfc_parameters(link: keys.Link | None) -> dict[str, Any]:
    if link is None or link.mode != "Pfc":
        return {}
    pfc = link.pfc or keys.Pfc()
    for priority, (xon, xoff, quanta) in enumerate(zip(pfc.xon, pfc.xoff, pfc.pause_quanta, strict=True)):
        if xon > xoff and quanta:
            raise ConfigError(f"link: pfc: xon is above xoff for priority {priority}.")
    sizes = {"xoff": pfc.xoff, "xon": pfc.xon, "pfc_buffer": pfc.buffer_capacity}
    return {name: [f"{size}B" for size in values] for name, values in sizes.items()} | {
        "pfc": True,
        "pause_quanta": pfc.pause_quanta,
        "pfc_drain_interval": f"{pfc.drain_interval}ps",
        "pause_refresh": pfc.refresh_interval and f"{pfc.refresh_interval}ps",
    }


def get_link_settings(config: keys.Config) -> tuple[bool, int, int]:
    """Return whether host links are modelled, their delay, and the default delay of other links, in picoseconds."""
    link, fabric = config.link or keys.Link(), get_rail_fabric(config)
    if fabric and link.propagation_ns is not None:
        raise ConfigError("link: propagation_ns excludes a SpectrumX topology, which has link_delay_ns.")
    delay = fabric.link_delay_ns if fabric else link.propagation_ns
    if config.days_version == 2:
        return True, link.propagation_tiers.host_to_edge_ns if link.propagation_tiers else delay or 0, delay or 0
    if link.mode == "Credit":
        raise ConfigError("link: the mode Credit is not modelled.")
    if delay is None:
        return bool(config.model_host_attachment), 0, 0
    if config.model_host_attachment is False:
        raise ConfigError("link: propagation_ns excludes model_host_attachment = false.")
    return True, delay, delay
