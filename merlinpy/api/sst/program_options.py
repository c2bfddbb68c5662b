"""SST's program options, which a script or the command line sets. Each is applied, accepted or rejected by name."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from merlinpy.api.script import session
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name

_APPLIED_OPTIONS = {"stop-at", "exit-after", "output-directory", "timebase", "run-mode"}
# Options that tune SST's runtime and do not affect results.
_NO_EFFECT_OPTIONS = {
    *("verbose", "num-threads", "partitioner", "timeVortex", "interthread-links", "cache-align-mempools"),
    *("force-rank-seq-startup", "parallel-load", "output-prefix-core", "lib-path", "add-lib-path", "no-env-config"),
    "disable-signal-handlers",
}
# Options that enable SST's own diagnostic output. Setting one prints a warning.
_DIAGNOSTIC_OPTIONS = {
    *("print-timing-info", "timing-info", "heartbeat-period", "heartbeat-sim-period", "heartbeat-wall-period"),
    *("output-config", "output-json", "output-dot", "dot-verbosity", "output-partition", "parallel-output"),
    *("debug-file", "enable-profiling", "profiling-output", "output-undeleted-events", "print-env"),
    "enable-python-coverage",
}
# Maps each rejected option to the unsupported feature that the option requires.
_UNSUPPORTED_OPTIONS = {
    **dict.fromkeys(("checkpoint-enable", "checkpoint-period", "checkpoint-sim-period"), "checkpoints"),
    **dict.fromkeys(("checkpoint-wall-period", "checkpoint-prefix", "checkpoint-name-format"), "checkpoints"),
    "load-checkpoint": "checkpoints",
    **dict.fromkeys(("interactive-console", "interactive-start", "replay-file"), "interactive console"),
    **dict.fromkeys(("sigusr1", "sigusr2", "sigalrm"), "configurable signal handlers"),
}
OPTION_NAMES = _APPLIED_OPTIONS | _NO_EFFECT_OPTIONS | _DIAGNOSTIC_OPTIONS | _UNSUPPORTED_OPTIONS.keys()
# Command-line options that take no value, or an optional value after "=".
VALUELESS_OPTIONS = {
    *("verbose", "print-timing-info", "timing-info", "parallel-output", "output-partition", "parallel-load"),
    *("interthread-links", "cache-align-mempools", "enable-python-coverage", "interactive-start", "print-env"),
    *("force-rank-seq-startup", "no-env-config", "disable-signal-handlers", "checkpoint-enable", "load-checkpoint"),
}
_ALIASES = {
    "stopAtCycle": "stop-at",
    "stopAfter": "exit-after",
    "stop-after": "exit-after",
    "time-vortex": "timeVortex",
}


def normalize_option_name(name: str) -> str:
    """Return the current name of an option that is spelt with underscores or as in an earlier SST release."""
    name = name.replace("_", "-")
    return _ALIASES.get(name, name)


def _parse_wall_time(value: object) -> int:
    """Convert H:M:S, M:S, or an integer with an optional unit h, m or s, to seconds."""
    text = str(value).strip().lower()
    if match := re.fullmatch(r"(\d{1,9})\s*([hms]?)", text, re.ASCII):
        return int(match[1]) * {"h": 3600, "m": 60}.get(match[2], 1)
    if match := re.fullmatch(r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})", text, re.ASCII):
        return int(match[1] or 0) * 3600 + int(match[2]) * 60 + int(match[3])
    raise ConfigError(f"{value!r} is not a wall time. Write H:M:S, M:S, or a number with h, m or s, such as 90s.")


def _apply_option(name: str, value: Any) -> None:
    current_session = session.get_current()
    if name == "stop-at":
        current_session.graph.stop_at = 0 if str(value).strip() == "0" else units.picoseconds(value)
    elif name == "exit-after":
        current_session.wall_time_limit = _parse_wall_time(value)
    elif name == "output-directory":
        current_session.graph.output_directory = os.fspath(value)
    elif name == "timebase" and units.picoseconds(value) != 1:
        raise ConfigError(f"the timebase is always '1ps' in merlinpy, not {value!r}.")
    elif name == "run-mode" and str(value).lower() != "both":
        raise ConfigError(f"merlinpy always initializes and runs (mode 'both'), and has no mode {value!r}.")
    elif name in _UNSUPPORTED_OPTIONS:
        raise ConfigError(f"merlinpy has no {_UNSUPPORTED_OPTIONS[name]}. Remove the option.")
    elif name in _DIAGNOSTIC_OPTIONS:
        current_session.emit_warning(
            f"the program option {name!r} is ignored: merlinpy does not write that SST diagnostic."
        )
    current_session.options[name] = value


def setProgramOption(name: str, value: Any) -> bool:
    """Set an option. As in SST, return False without setting it if the command line has set it."""
    option_name = normalize_option_name(name)
    if option_name not in OPTION_NAMES:
        raise ConfigError(f"merlinpy has no program option {name!r}. {suggest_name(name, OPTION_NAMES)}")
    if option_name in session.get_current().command_line_options:
        return False
    with prefix_errors(f"the program option {name!r}"):
        _apply_option(option_name, value)
    return True


def setProgramOptions(options: Mapping[str, Any]) -> int:
    """Set `options`, and return how many were set."""
    return sum(setProgramOption(name, value) for name, value in options.items())


def set_command_line_options(options: Mapping[str, Any]) -> None:
    """Set `options` so that the script cannot change them."""
    setProgramOptions(options)
    session.get_current().command_line_options = set(map(normalize_option_name, options))


def getProgramOptions() -> dict[str, Any]:
    current_session = session.get_current()
    options = {"verbose": 0, "num-ranks": 1, "num-threads": 1, "stop-at": "0ns", "timebase": "1ps", "run-mode": "BOTH"}
    options |= {"sdl-file": os.path.abspath(sys.argv[0]), "output-directory": os.getcwd(), **current_session.options}
    options["num-threads"] = 1  # scripts that partition manually must agree with getThreadCount
    return options | ({"stop-at": f"{current_session.stop_at}ps"} if current_session.stop_at else {})
