"""The layout of `--help`: the sections of options, and the name of each option's value."""

import copy
from collections import defaultdict

import click

# The value name of each flag, by section, in the order shown. A flag without a value has "". An option that only one
# subcommand declares may give its own `metavar` instead, and is then listed first.
OPTION_SECTIONS = {
    "Run": {
        "--processes": "COUNT",
        "--stop-at": "TIME",
        "--set": "KEY=VALUE",
        "--model-options": "ARGS",
        "--days-version": "1|2",
    },
    "Output": {
        "--output": "OUT",
        "--json": "OUT.json",
        "--csv": "OUT.csv",
        "--report": "OUT.html",
        "--plot": "[NAME=]OUT",
        "--timeline": "OUT.json",
        "--timeline-packets": "SELECTION",
        "--trace-packet": "ENDPOINT:INDEX",
        "--quiet": "",
    },
    "Workload": {
        "--fidelity": "packet|flow",
        "--ranks": "COUNT",
        "--rank-list": "ENDPOINT,...",
        "--size": "SIZE",
        "--comm-groups": "FILE",
        "--system": "FILE",
        "--logical-dims": "FILE",
        "--overlap-communication": "",
        "--peak-flops": "FLOPS",
        "--memory-bw": "RATE",
        "--eager-limit": "SIZE",
    },
    "Collective algorithms": {
        "--algorithm": "NAME",
        "--nccl": "",
        "--calibration": "FILE",
        "--root": "RANK",
        "--segments": "COUNT",
        "--columns": "COUNT",
        "--parameter-servers": "COUNT",
    },
    "Alpha-beta model": {
        "--alpha": "TIME",
        "--beta": "RATE",
        "--group-size": "COUNT",
        "--inter-alpha": "TIME",
        "--inter-beta": "RATE",
        "--uplinks": "COUNT",
        "--ports": "COUNT",
        "--half-duplex": "",
    },
    "Host costs": {
        "--gamma": "RATE",
        "--sigma": "TIME",
        "--overlap": "FRACTION",
        "--message-overhead": "TIME",
        "--reduce-bw": "RATE",
    },
    "Routing": {
        "--routing": "ALGORITHM",
        "--table": "FILE",
        "--controller": "NAME",
        "--control-interval": "TIME",
    },
    "Traffic": {
        "--traffic": "PATTERN",
        "--load": "FRACTION,...",
        "--arrivals": "fixed|poisson",
        "--packet-size": "SIZE",
        "--seed": "SEED",
    },
    "Traffic patterns": {
        "--shift": "DISTANCE",
        "--hot-spots": "ENDPOINT,...",
        "--hot-share": "FRACTION",
        "--torus-shape": "SHAPE",
        "--worst-case": "bottleneck|longest",
        "--matrix": "FILE",
        "--matrix-between": "endpoints|routers",
        "--matrix-scale": "busiest|rows|none",
    },
    "Traces and flows": {
        "--messages": "FILE",
        "--time-unit": "UNIT",
        "--speedup": "FACTOR",
        "--flows": "FILE",
        "--flow-sizes": "FILE",
        "--duration": "TIME",
    },
    "Measurement": {
        "--warmup-time": "TIME",
        "--collect-time": "TIME",
        "--sample-interval": "TIME",
    },
    "Failures": {
        "--fail-links": "FRACTION",
        "--fail-routers": "FRACTION",
        "--fail-at": "TIME",
        "--fail-link": "A,B,TIME[,UNTIL]",
    },
    "GPU cluster": {
        "--servers": "COUNT",
        "--server": "TYPE",
        "--layout": "rail|tor",
        "--oversubscription": "RATIO",
        "--gpus-per-server": "COUNT",
        "--gpus-per-leaf": "COUNT",
        "--switch-radix": "COUNT",
        "--nic-bw": "RATE",
        "--scale-up-bw": "RATE",
        "--scale-up-latency": "TIME",
    },
    "Links and switches": {
        "--fabric": "NAME",
        "--link-bw": "RATE",
        "--link-latency": "TIME",
        "--global-link-bw": "RATE",
        "--global-link-latency": "TIME",
        "--host-link-bw": "RATE",
        "--host-link-latency": "TIME",
        "--buffer-size": "SIZE",
    },
    "Network file": {
        "--endpoints": "COUNT",
        "--hosts": "HOST,...",
        "--graph-format": "FORMAT",
        "--keep-largest": "",
        "--names-from": "ATTRIBUTE",
        "--link-bw-from": "ATTRIBUTE",
        "--latency-from": "ATTRIBUTE",
    },
}


def get_long_flag(option: click.Parameter) -> str:
    """Return the first long flag of `option`. Any other is an alias."""
    return next(flag for flag in option.opts if flag.startswith("--"))


class SectionedCommand(click.Command):
    """A command whose help lists its options by `OPTION_SECTIONS`."""

    def group_options(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Return copies of the visible options, with their value names, by section title."""
        options = [copy.copy(option) for option in self.get_params(ctx) if isinstance(option, click.Option)]
        options = [option for option in options if not option.hidden]
        unnamed_options = {get_long_flag(option): option for option in options if option.metavar is None}
        sections: defaultdict[str, list[click.Option]] = defaultdict(list, Options=options)
        for title, value_names in OPTION_SECTIONS.items():
            for flag, value_name in value_names.items():
                if option := unnamed_options.get(flag):
                    option.metavar = value_name
                    options.remove(option)
                    sections[title].append(option)
        return sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.group_options(ctx).items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))], 36)
