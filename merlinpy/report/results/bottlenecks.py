"""Describes each kind of network bottleneck, and the parameter changes that relieve it."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from merlinpy.engine.units import format_si, format_size, format_time
from merlinpy.network.fabric import FULL, NEARLY_FULL, Cause, CreditLoop, Fabric, Limit, LinkRole
from merlinpy.report.results.model import Advice, Diagnosis
from merlinpy.report.results.sampler import MeasurementInterval

_COMPARABLE_UTILIZATION = 0.85  # a link with this fraction of the bottleneck's utilization would be the next limit
_DOMINANT_WEIGHT = 0.8  # the fraction of the backlog that the links in the advice must explain
_MAX_LISTED_LINKS = 16  # above this link count, the advice applies to all links of the same role
_BANDWIDTH_FACTOR = 2.0
_CAPACITY_FACTOR = 4.0


class BottleneckDescriber:
    """Creates the diagnosis of a known limit. `cause_weights` holds the diagnosed job's backlog weight per cause."""

    def __init__(self, fabric: Fabric, interval: MeasurementInterval, cause_weights: Mapping[Cause, float]) -> None:
        self._fabric = fabric
        self._interval = interval
        self._cause_weights = cause_weights
        self._get_utilization = interval.get_utilization

    def describe_cause(self, cause: Cause) -> Diagnosis:
        match cause.limit:
            case Limit.CROSSBAR:
                return self._describe_crossbar(cause.link)
            case Limit.CREDITS:
                return self._describe_credits(cause)
            case Limit.TRANSPORT:
                return self._describe_transport()
            case Limit.RECEIVER:
                receiver_name = self._fabric.describe_link(cause.link).dst
                text = f"A receiver limits the run: {receiver_name} is slow to call recv(), so its buffer is full."
                return self.make_diagnosis(cause.limit, text, cause.link)
        if self._interval.drop_counts[cause.link] and self._get_utilization(cause.link) < NEARLY_FULL:
            return self._describe_buffer(cause.link)
        return self._describe_bandwidth(cause)

    def make_diagnosis(self, limit: Limit, text: str, link: int, advice: Iterable[Advice] = ()) -> Diagnosis:
        link_info = self._fabric.describe_link(link)
        return Diagnosis(
            limit.value, text, link_info.src, link_info.dst, self._get_utilization(link), advice=list(advice)
        )

    def find_busiest_link(self, links: Iterable[int] | None = None) -> int:
        return max(range(len(self._interval.busy_times)) if links is None else links, key=self._interval.get_busy_time)

    def _format_load(self, link: int) -> str:
        bandwidth = format_bandwidth(self._fabric.get_bandwidth(link))
        return f"{self._get_utilization(link):.0%} busy at {bandwidth}"

    def _format_congestion_signals(self, link: int) -> str:
        packet_counts = {"dropped": self._interval.drop_counts[link], "marked": self._interval.mark_counts[link]}
        return " and ".join(
            f"{verb} {packet_count:,} packets" for verb, packet_count in packet_counts.items() if packet_count
        )

    def _describe_bandwidth(self, cause: Cause) -> Diagnosis:
        links = self._find_limiting_links(cause)
        link_ends = self._list_duplex_ends(links)
        link, role = cause.link, self._fabric.roles[cause.link]
        label, load_text = self._fabric.describe_link(link).label, self._format_load(link)
        signal_text = self._format_congestion_signals(link)
        symptom = f"has {signal_text}" if signal_text else "packets queue for it"
        if len(link_ends) == 1 and len(links) == 2 and self._get_utilization(link) < NEARLY_FULL:
            load_text += f" ({self._get_utilization(links[1]):.0%} in the opposite direction)"
        if len(link_ends) > 1:
            full_count = sum(self._get_utilization(other_link) >= FULL for other_link in links)
            state_text = f"{full_count:,} of which are full" if full_count > 1 else "each busy for part of the time"
            subject = "Injection limits the run, and the limit" if role is LinkRole.UPLINK else "The limit"
            text = (
                f"{subject} is spread over {len(links):,} links, {state_text}. The link {label} delays most packets, "
                f"and is {load_text}{f'; it has {signal_text}' if signal_text else ''}. One faster link gains little: "
            )
            fix_text = self._format_bandwidth_fix(links)
            text += fix_text + ("." if role is LinkRole.UPLINK else ", or route the traffic over less busy links.")
        elif role is LinkRole.UPLINK:
            text = f"Injection limits the run: the link {label} is {load_text}. Raise the bandwidth of that host link."
        else:
            fix_text = (
                "Spread the traffic over more receivers" if role is LinkRole.DOWNLINK else "Route traffic around it"
            )
            text = (
                f"The link {label} limits the run: it is {load_text} and {symptom}. {fix_text}, or give it more "
                "bandwidth."
            )
        advice = self._make_bandwidth_advice(links)
        if self._interval.drop_counts[link]:
            parameter = self._fabric.get_queue_parameter(link, False)
            text += f" A higher {parameter} absorbs bursts that would be dropped."
            advice.append(Advice(parameter, _CAPACITY_FACTOR))
        credit_loops = self._get_credit_loops(dict.fromkeys(links, 1))
        if buffer_advice := self._make_buffer_advice(credit_loops, _BANDWIDTH_FACTOR):
            parameters = " and ".join(entry.parameter for entry in buffer_advice)
            text += f" At twice the bandwidth, {parameters} must grow too, to cover the credits' round trip."
        diagnosis = self.make_diagnosis(cause.limit, text, link, advice + buffer_advice)
        diagnosis.link_count = len(links)
        return diagnosis

    def _find_limiting_links(self, cause: Cause) -> list[int]:
        """Return the links that explain most of the backlog, and those that are busy enough to be the next limit."""
        weights = {
            other_cause.link: weight
            for other_cause, weight in self._cause_weights.items()
            if other_cause.limit in (Limit.LINK, Limit.INJECTION)
        }
        links = {cause.link: None}
        missing_weight = _DOMINANT_WEIGHT * sum(weights.values()) - weights.pop(cause.link, 0)
        if self._get_utilization(cause.link) < NEARLY_FULL:
            for link in sorted(weights, key=weights.__getitem__, reverse=True):
                if missing_weight <= 0:
                    break
                links[link] = None
                missing_weight -= weights[link]
        # Uplinks are excluded if the bottleneck drops packets, because more uplink bandwidth would only add drops.
        excluded_role = LinkRole.UPLINK if self._interval.drop_counts[cause.link] else None
        busy_time_threshold = _COMPARABLE_UTILIZATION * self._interval.get_busy_time(cause.link)
        for link, (busy_time, role) in enumerate(zip(self._interval.busy_times, self._fabric.roles, strict=False)):
            if busy_time >= busy_time_threshold and role is not excluded_role:
                links[link] = None
        return list(links)

    def _list_duplex_ends(self, links: list[int]) -> list[list[str]]:
        """Return the node pairs of `links`, merging opposite directions; at most `_MAX_LISTED_LINKS` + 1 pairs."""
        link_ends: dict[frozenset[str], list[str]] = {}
        for link in links:
            src, dst, _ = self._fabric.describe_link(link)
            link_ends.setdefault(frozenset((src, dst)), [src, dst])
            if len(link_ends) > _MAX_LISTED_LINKS:
                break
        return list(link_ends.values())

    def _split_links(self, links: list[int]) -> tuple[list[int], list[int]]:
        """Return the internal links and the host links among `links`."""
        roles = self._fabric.roles
        internal_links = [link for link in links if roles[link] is LinkRole.INTERNAL]
        return internal_links, [link for link in links if roles[link] is not LinkRole.INTERNAL]

    def _format_bandwidth_fix(self, links: list[int]) -> str:
        internal_links, host_links = self._split_links(links)
        if internal_links and host_links:
            return "raise the bandwidth of the host links and of the network's links together"
        return f"raise the bandwidth of all these {'host ' if host_links else ''}links"

    def _make_bandwidth_advice(self, links: list[int]) -> list[Advice]:
        advice = []
        for parameter, link_group in zip(("link_bw", "host_link_bw"), self._split_links(links), strict=True):
            if link_ends := self._list_duplex_ends(link_group):
                advice.append(
                    Advice(parameter, _BANDWIDTH_FACTOR, link_ends if len(link_ends) <= _MAX_LISTED_LINKS else [])
                )
        return advice

    def _get_credit_loops(self, packet_flits_by_link: Mapping[int, int]) -> dict[int, CreditLoop]:
        credit_loops = {
            link: self._fabric.get_credit_loop(link, packet_flits)
            for link, packet_flits in packet_flits_by_link.items()
        }
        return {link: credit_loop for link, credit_loop in credit_loops.items() if credit_loop is not None}

    def _make_buffer_advice(self, credit_loops: Mapping[int, CreditLoop], bandwidth_factor: float = 1) -> list[Advice]:
        """Return the growth of the input buffers that sustains `bandwidth_factor` times the bandwidth of each link."""
        growth_factors: dict[str, float] = {}
        for link, credit_loop in credit_loops.items():
            parameter = "nic_input_buf_size" if self._fabric.roles[link] is LinkRole.DOWNLINK else "input_buf_size"
            factor = bandwidth_factor * credit_loop.required_bits / credit_loop.buffer_bits
            growth_factors[parameter] = max(growth_factors.get(parameter, 0), factor)
        return [Advice(parameter, factor) for parameter, factor in sorted(growth_factors.items()) if factor > 1]

    def _describe_credits(self, cause: Cause) -> Diagnosis:
        causes = [other_cause for other_cause in self._cause_weights if other_cause.limit is Limit.CREDITS]
        credit_loops = self._get_credit_loops(
            {other_cause.link: other_cause.packet_flits for other_cause in (*causes, cause)}
        )
        credit_loop, roles = credit_loops[cause.link], self._fabric.roles
        required_bits: dict[str, int] = {}
        for link, other_loop in credit_loops.items():
            owner = "NIC's" if roles[link] is LinkRole.DOWNLINK else "routers'"
            required_bits[owner] = max(required_bits.get(owner, 0), other_loop.required_bits)
        fix_texts = [
            f"the {owner} input_buf_size to at least {format_size(bits)}" for owner, bits in required_bits.items()
        ]
        text = (
            f"Credits limit the run: the link {self._fabric.describe_link(cause.link).label} has too few for its round "
            f"trip of {format_time(credit_loop.round_trip)}. A buffer of "
            f"{format_size(credit_loop.buffer_bits)} lets a channel fill "
            f"{credit_loop.max_utilization:.0%} of the link"
            f"{f', and {len(credit_loops) - 1:,} more link(s) wait for credits' if len(credit_loops) > 1 else ''}. "
            f"Raise {', and '.join(fix_texts)}."
        )
        diagnosis = self.make_diagnosis(Limit.CREDITS, text, cause.link, self._make_buffer_advice(credit_loops))
        diagnosis.link_count = len(credit_loops)
        return diagnosis

    def _describe_crossbar(self, link: int) -> Diagnosis:
        crossbar = self._fabric.get_crossbar(link)
        utilizations = [utilization for utilization in map(self._get_utilization, crossbar.outputs) if utilization]
        link_bandwidth = max(self._fabric.get_bandwidth(output) for output in crossbar.outputs)
        has_speedup = crossbar.bandwidth >= 2 * link_bandwidth * FULL  # allows for the rounding of flit times
        other_count = sum(cause.limit is Limit.CROSSBAR for cause in self._cause_weights) - 1
        text = (
            f"The crossbar limits the run: in router {crossbar.router_name!r}"
            f"{f' and {other_count:,} more' if other_count else ''}, head-of-line blocking delays packets at the "
            f"inputs, while the outputs are {sum(utilizations) / max(len(utilizations), 1):.0%} busy on average. "
            f"Raise xbar_bw from {format_bandwidth(crossbar.bandwidth)}"
            f"{', and the buffers, which absorb such delays' if has_speedup else ''}."
        )
        parameters = ("xbar_bw", "input_buf_size", "output_buf_size") if has_speedup else ("xbar_bw",)
        advice = [Advice(parameter, _BANDWIDTH_FACTOR) for parameter in parameters]
        utilization = max(utilizations, default=0)
        return Diagnosis(Limit.CROSSBAR.value, text, crossbar.router_name, None, utilization, advice=advice)

    def _describe_buffer(self, link: int) -> Diagnosis:
        parameter = self._fabric.get_queue_parameter(link, False)
        text = (
            f"Buffer overflows limit the run: the link {self._fabric.describe_link(link).label} has "
            f"{self._format_congestion_signals(link)} in bursts, and is only {self._format_load(link)}. "
            f"Raise the switches' {parameter}, or enable pfc."
        )
        return self.make_diagnosis(Limit.BUFFER, text, link, [Advice(parameter, _CAPACITY_FACTOR)])

    def _describe_transport(self) -> Diagnosis:
        mark_counts = self._interval.mark_counts
        # A retransmission timeout can outlast the interval that follows the loss.
        if drop_counts := self._interval.drop_counts or (not mark_counts and self._interval.earlier_drop_counts):
            ((link, _),) = drop_counts.most_common(1)
            parameter = self._fabric.get_queue_parameter(link, False)
            reason = f"they back off or wait for timeouts after losses. Raise the switches' {parameter}, or enable pfc"
            advice = [Advice(parameter, _CAPACITY_FACTOR)]
        elif mark_counts:
            ((link, _),) = mark_counts.most_common(1)
            parameter = self._fabric.get_queue_parameter(link, True)
            reason = f"they have slowed down after ECN marks. Raise the marking threshold, which follows {parameter}"
            advice = [Advice(parameter, _CAPACITY_FACTOR)]
        else:
            link = self.find_busiest_link()
            reason = (
                "their windows or rates are too small for the round trip, or still growing. Raise the transport's "
                "initial or maximum window or rate, or lower the link latency"
            )
            advice = make_latency_advice()
        signal_text = self._format_congestion_signals(link)
        text = (
            f"The transport limits the run: the link {self._fabric.describe_link(link).label} is only "
            f"{self._format_load(link)}{f' and has {signal_text}' if signal_text else ''}, while senders "
            "have data, because "
            f"{reason}."
        )
        return self.make_diagnosis(Limit.TRANSPORT, text, link, advice)


def make_latency_advice() -> list[Advice]:
    return [Advice("link_latency", 0.5), Advice("host_link_latency", 0.5)]


def format_bandwidth(bits_per_second: float) -> str:
    """Format a bandwidth with three significant digits, since it may derive from a rounded flit time."""
    return format_si(Fraction(f"{bits_per_second:.3g}"), "b/s")
