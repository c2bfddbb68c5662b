"""The command line of htsim_uec."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import boolean, integer, number, one_of, parse_fraction, positive
from merlinpy.engine.units import MAX_TIME
from merlinpy.network.transports.uet.params import parse_path_count

ENTROPY_SELECTORS = {
    "mixed": "MixedEntropy",
    "oblivious": "ObliviousEntropy",
    "bitmap": "BitmapEntropy",
    "reps": "RepsEntropy",
    "reps_legacy": "LegacyRepsEntropy",
}
CONGESTION_CONTROLS = {"nscc": "Nscc", "dctcp": "UetDctcp", "constant": "UetCongestionControl"}
ROUTING_ALGORITHMS = {"ecmp_host": "ecmp", "ecmp_ar": "adaptive", "ecmp_rr": "round_robin"}


class Flag(NamedTuple):
    metavar: str  # one word for each value that the flag takes
    help: str
    convert: Callable[[str], Any] = str
    default: Any = None


def _parse_microseconds(text: str) -> int:
    if not 0 <= number(text) <= MAX_TIME / 10**6:
        raise ConfigError(f"{text!r} must lie between 0 and {MAX_TIME // 10**6:,} microseconds.")
    return round(number(text) * 10**6)


def _parse_megabits(text: str) -> Fraction:
    if not 1 <= number(text) <= 10**9:
        raise ConfigError(f"{text!r} must lie between 1 and 1,000,000,000 Mb/s.")
    return Fraction(round(number(text) * 10**6))


def _accept_only(*choices: str) -> Callable[[str], str]:
    def convert_choice(text: str) -> str:
        if text not in choices:
            raise ConfigError(f"{text!r} is not modelled. Choose from: {', '.join(choices)}.")
        return text

    return convert_choice


FLAGS = {
    "tm": Flag("FILE.cm", "The connection matrix. Default: standard input."),
    "topo": Flag("FILE.topo", "The topology. Default: a fat tree of equal switches."),
    "nodes": Flag("COUNT", "The number of hosts, which must be the matrix's.", integer(0), 0),
    "tiers": Flag("2|3", "Without -topo, the tiers of the tree.", integer(2, 3), 3),
    "hop_latency": Flag("US", "Without -topo, the latency of each link. Default: 1.", _parse_microseconds, 10**6),
    "switch_latency": Flag("US", "Without -topo, the latency of each switch.", _parse_microseconds, 0),
    "linkspeed": Flag("MBPS", "The speed of the NICs. Default: 100000.", _parse_megabits, Fraction(10**11)),
    "failed": Flag(
        "COUNT", "Run this many spines, or links from the core, at a quarter of their speed.", integer(0), 0
    ),
    "end": Flag("US", "The end of the run. 0 is no limit. Default: 1000.", _parse_microseconds, 10**9),
    "seed": Flag("SEED", "The random seed. Default: 13.", lambda text: integer()(text) % 2**32, 13),
    "mtu": Flag("BYTES", "The largest packet, with its header. Default: 4150.", integer(65, 65_535), 4150),
    "q": Flag("PACKETS", "The data queue of each port.", integer(1)),
    "queue_size_bdp_factor": Flag("FACTOR", "The same in bandwidth-delay products.", integer(0, 10**6), 0),
    "ecn": Flag("LOW HIGH", "The marking thresholds, in packets.", integer(0)),
    "disable_trim": Flag("", "Drop packets instead of trimming them."),
    "trimsize": Flag("BYTES", "The size of a trimmed packet. Default: 64.", integer(64, 65_535), 64),
    "sender_cc_only": Flag("", "Use the sender's window only (the default)."),
    "receiver_cc_only": Flag("", "Use receiver credits only."),
    "sender_cc": Flag("", "Add the sender's window."),
    "receiver_cc": Flag("", "Add receiver credits."),
    "sender_cc_algo": Flag("NAME", "nscc (the default), dctcp or constant.", one_of(*CONGESTION_CONTROLS), "nscc"),
    "cwnd": Flag("PACKETS", "The initial window.", integer(0), 0),
    "target_q_delay": Flag("US", "NSCC's target delay.", _parse_microseconds, 0),
    "qa_gate": Flag("EXPONENT", "The exponent of NSCC's quick adapt gate. Default: 3.", integer(-128, 62), -1),
    "enable_accurate_base_rtt": Flag("", "Start each flow with the base RTT of its own path."),
    "disable_base_rtt_update_on_nack": Flag("", "Take no RTT samples from trimmed packets."),
    "sack_threshold": Flag("BYTES", "The bytes between ACKs. Default: 16384.", integer(0), 16384),
    "sleek": Flag("", "Detect losses from reordering and probes."),
    "oversubscribed_cc": Flag("", "Slow credits on marks, as is automatic on an oversubscribed tree."),
    "force_disable_oversubscribed_cc": Flag("", "Never do so."),
    "Ai": Flag("FRACTION", "The increase of that credit rate. Default: 0.01.", parse_fraction, 0.01),
    "Md": Flag("FRACTION", "Its decrease. Default: 0.5.", parse_fraction, 0.5),
    "alpha": Flag("FRACTION", "The gain of its average. Default: 0.5.", parse_fraction, 0.5),
    "load_balancing_algo": Flag("NAME", f"{', '.join(ENTROPY_SELECTORS)}.", one_of(*ENTROPY_SELECTORS), "mixed"),
    "paths": Flag("COUNT", "The number of entropy values, a power of 2. Default: 64.", parse_path_count, 64),
    "strat": Flag("NAME", f"{', '.join(ROUTING_ALGORITHMS)}.", _accept_only(*ROUTING_ALGORITHMS), "ecmp_host"),
    # Only the defaults of these flags are modelled.
    "planes": Flag("1", "", _accept_only("1")),
    "queue_type": Flag("composite", "", _accept_only("composite")),
    "host_queue_type": Flag("fair_prio", "", _accept_only("fair_prio")),
    "ar_granularity": Flag("packet", "", _accept_only("packet")),
    "ar_method": Flag("queue", "", _accept_only("queue")),
    # These concern htsim's binary log, which is not written.
    "o": Flag("FILE", ""),
    "log": Flag("flow_events", "", _accept_only("flow_events")),
    "logtime": Flag("MS", "", positive(number)),
    "logtime_us": Flag("US", "", positive(number)),
}
"""The flags by name. Those without help text are accepted, but not advertised."""

_UNMODELLED_FLAGS = ("conn_reuse", "pcie", "debug", "ar_sticky_delta")


def format_flag(name: str, value: Any) -> list[str]:
    """Return the arguments that set flag `name` to `value`, which is a boolean for a flag that takes no value."""
    if name in FLAGS and not FLAGS[name].metavar:
        with prefix_errors(name):
            return [f"-{name}"] if boolean(value) else []
    return [f"-{name}", *map(str, value if isinstance(value, list) else [value])]


def parse_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """Return each flag's value by name. `sender_cc` and `receiver_cc` tell which controls are on at the end."""
    values = {name: flag.default for name, flag in FLAGS.items()} | {"sender_cc": True}
    tokens = iter(arguments)
    for token in tokens:
        name = token.removeprefix("-")
        if name in _UNMODELLED_FLAGS:
            raise ConfigError(f"htsim's flag {token} is not modelled.")
        if name == token or name not in FLAGS:
            raise ConfigError(f"{token!r} is not a flag of htsim_uec. {suggest_name(token, map('-{}'.format, FLAGS))}")
        flag = FLAGS[name]
        value_count = len(flag.metavar.split())
        with prefix_errors(token):
            flag_values = list(map(flag.convert, islice(tokens, value_count)))
            if len(flag_values) < value_count:
                raise ConfigError(f"it must be followed by {flag.metavar}.")
        values[name] = flag_values[0] if value_count == 1 else flag_values or True
        # As in htsim, a later flag overrides what an earlier one implied.
        if name.endswith("_cc_only"):
            values |= {"sender_cc": name == "sender_cc_only", "receiver_cc": name == "receiver_cc_only"}
        if name.endswith("_cc_only") or name in ("sender_cc", "force_disable_oversubscribed_cc"):
            values["oversubscribed_cc"] = False
        if name == "sender_cc_algo":
            values["sender_cc"] = True
        if name == "strat" and values[name] != "ecmp_host":
            values["paths"] = 1
    return values
