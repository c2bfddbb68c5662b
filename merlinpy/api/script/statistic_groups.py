"""Statistic options, outputs and groups of the script API."""

from collections.abc import Mapping
from typing import Any

from merlinpy.api.script import session
from merlinpy.api.script.statistic_output import OutputOptions
from merlinpy.engine import params
from merlinpy.engine.errors import suggest_name
from merlinpy.engine.graph import Node
from merlinpy.engine.recorder import StatisticOptions

type Options = Mapping[str, Any] | None


def filter_options(declaration: type, options: Options) -> dict[str, Any]:
    """Return a copy of `options` without the keys that `declaration` lacks. Each dropped key is reported."""
    if not options:
        return {}
    fields = params.get_fields(declaration)
    option_names = [name for name, field in fields.items() if not field.metadata["internal"]]
    for key in options:
        if key not in option_names:
            description = f"there is no statistics option {key!r}"
            session.get_current().report_ignored_input(description, suggest_name(key, option_names))
    return {key: value for key, value in options.items() if key in option_names}


class OptionSet:
    """A mutable set of options. `enableStatistic` returns one for its statistic."""

    def __init__(self, declaration: type, values: dict[str, Any]) -> None:
        self._declaration = declaration
        self._values = values

    def addParam(self, key: str, value: Any) -> None:
        self.addParams({key: value})

    def addParams(self, options: Mapping[str, Any]) -> None:
        self._values.update(filter_options(self._declaration, options))


class StatisticOutput(OptionSet):
    """An output for `StatisticGroup.setOutput`."""

    def __init__(self, kind: str, options: Options = None) -> None:
        super().__init__(OutputOptions, filter_options(OutputOptions, options))
        outputs = session.get_current().graph.group_outputs
        outputs.append((kind, self._values))
        self._output_index = len(outputs)


class StatisticGroup:
    """Statistics of several components that share an output and a rate."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._statistics: dict[str, dict[str, Any]] = {}
        self._components: list[Node] = []
        self._common_options: dict[str, Any] = {"rate": "0ns"}
        session.get_current().graph.before_run[self] = self._enable_statistics

    def addStatistic(self, name: str, options: Options = None) -> StatisticGroup:
        self._statistics[name] = filter_options(StatisticOptions, options)
        return self

    def addComponent(self, component: Node) -> StatisticGroup:
        self._components.append(component)
        return self

    def setOutput(self, output: StatisticOutput) -> StatisticGroup:
        self._common_options["output"] = output._output_index
        return self

    def setFrequency(self, rate: Any) -> StatisticGroup:
        self._common_options["rate"] = rate
        return self

    def _enable_statistics(self) -> None:
        for component in self._components:
            for name, options in self._statistics.items():
                component.enable_statistics({name: options | self._common_options})
