"""SimGrid's profile syntax: a time and a value on each line, optionally repeated or drawn at random."""

import itertools
import math
import random
from collections.abc import Callable, Iterator

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.profile import Profile
from merlinpy.engine.params import number

type _Sampler = Callable[[random.Random], float]

# Name -> (parameter count, sampling method).
_DISTRIBUTIONS: dict[str, tuple[int, Callable[..., float]]] = {"DET": (1, lambda _, value: value)}
_DISTRIBUTIONS |= dict.fromkeys(("NORM", "NORMAL", "GAUSS", "GAUSSIAN"), (2, random.Random.gauss))
_DISTRIBUTIONS |= dict.fromkeys(("EXP", "EXPONENTIAL"), (1, random.Random.expovariate))
_DISTRIBUTIONS |= dict.fromkeys(("UNIF", "UNIFORM"), (2, random.Random.uniform))


def parse_profile(name: str, text: str, path: str, first_line: int = 1, period: float = 0.0) -> Profile:
    """Parse `text`, which starts at `first_line` of `path`. Random draws are seeded with `name`."""
    events: list[tuple[_Sampler, _Sampler]] = []
    is_stochastic, is_loop, loop_delay, last_time = False, period > 0, 0.0, 0.0
    generator = random.Random(name)
    for line_number, line in enumerate(text.splitlines(), first_line):
        try:
            match line.partition("#")[0].partition("%")[0].upper().split():
                case []:
                    pass
                case ["PERIODICITY", period_text]:
                    is_loop, period = True, number(period_text)
                case ["LOOPAFTER", delay_text]:
                    is_loop, loop_delay = True, _parse_non_negative(delay_text)
                case ["STOCHASTIC"] | ["STOCHASTIC", "LOOP"] as words:
                    is_stochastic, is_loop = True, is_loop or len(words) == 2
                case words:
                    sample_time, sample_value = _pop_sampler(words), _pop_sampler(words)
                    if words:
                        raise ConfigError(f"{words[0]!r} follows the time and the value.")
                    if not is_stochastic:
                        if (time := sample_time(generator)) < last_time:
                            raise ConfigError(f"the time {time:g} is before the previous one, {last_time:g}.")
                        sample_time, last_time = _make_constant(time), time
                    events.append((sample_time, sample_value))
        except ConfigError as error:
            raise ConfigError(f"{path}, line {line_number}: {error}") from None
    title = f"the profile {name!r}"
    if period > 0 and (is_stochastic or loop_delay or period < last_time):
        raise ConfigError(f"{path}: the periodicity of {title} must cover its times, without STOCHASTIC or LOOPAFTER.")
    if is_stochastic:
        return Profile(title, _draw_events(events, is_loop, loop_delay, generator))
    samples = [(sample_time(generator), sample_value(generator)) for sample_time, sample_value in events]
    return Profile(title, samples, is_loop * (period if period > 0 else last_time + loop_delay))


def _draw_events(
    events: list[tuple[_Sampler, _Sampler]], is_loop: bool, loop_delay: float, generator: random.Random
) -> Iterator[tuple[float, float]]:
    """In a stochastic profile, each time is the delay after the previous event."""
    time = 0.0
    for _ in itertools.count() if is_loop and events else range(1):
        for sample_delay, sample_value in events:
            time += sample_delay(generator)
            yield time, sample_value(generator)
        time += loop_delay


def _make_constant(value: float) -> _Sampler:
    return lambda _: value


def _parse_non_negative(text: str) -> float:
    if not 0 <= (value := number(text)) < math.inf:
        raise ConfigError(f"{text} must be a finite number of at least 0.")
    return value


def _pop_sampler(words: list[str]) -> _Sampler:
    """Remove a number, or a distribution and its parameters, from the start of `words`."""
    distribution = words.pop(0) if words and words[0] in _DISTRIBUTIONS else "DET"
    parameter_count, draw_value = _DISTRIBUTIONS[distribution]
    if len(words) < parameter_count:
        raise ConfigError("a line needs a time and a value, each a number or a distribution with its parameters.")
    parameters = [_parse_non_negative(words.pop(0)) for _ in range(parameter_count)]
    if distribution.startswith("EXP") and not parameters[0]:
        raise ConfigError("the rate of an exponential distribution must be above 0.")
    return lambda generator: max(0.0, draw_value(generator, *parameters))
