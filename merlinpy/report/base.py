"""The base class of reports, and the validation of their output paths."""

import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.output import check_output_paths, get_image_format, write_atomically
from merlinpy.report.page import Page

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot

FIGURES = (
    *("latency", "accepted", "saturation", "iteration", "time", "distribution", "tail"),
    *("network", "matrix", "balance", "timeline", "collectives", "ranks", "flows", "slowdown", "completion"),
)
type Path = str | os.PathLike[str]


class Report:
    title: str

    def get_figure_factories(self) -> dict[str, Callable[[], Plot]]:
        """Return a factory, by name, for each figure that has data."""
        raise NotImplementedError

    def list_informative_figures(self) -> list[str]:
        """Return the figures that show more than one value. The page has only these, and the first is the default."""
        return list(self.get_figure_factories())

    def _fill_page(self, page: Page) -> None:
        raise NotImplementedError

    def figure(self, name: str | None = None) -> Plot:
        """Return the matplotlib figure `name`, or the default figure."""
        from merlinpy.report.charts import apply_style

        factories = self.get_figure_factories()
        if name is None and not factories:
            raise ConfigError("these results have nothing to draw.")
        if name is not None and name not in factories:
            raise ConfigError(f"these results have no figure {name!r}. They have: {', '.join(factories) or 'none'}.")
        with apply_style():
            return factories[name or [*self.list_informative_figures(), *factories][0]]()

    def render_html(self) -> str:
        """Return the report as a self-contained HTML document."""
        page = Page(self.title)
        self._fill_page(page)
        return page.render_html()

    def save(self, path: Path, figure: str | None = None) -> None:
        """Write the report to a .html file, or one figure to a .svg, .pdf or .png file."""
        if figure is None and os.fspath(path).lower().endswith((".html", ".htm")):
            self._save_page(path)
        else:
            self._save_figure(path, figure)

    def _save_page(self, path: Path) -> None:
        with write_atomically(path) as output:
            output.buffer.write(self.render_html().encode(errors="replace"))  # a file name may contain surrogates

    def _save_figure(self, path: Path, name: str | None) -> None:
        image_format = get_image_format(path)
        with write_atomically(path) as output:
            output.buffer.write(self.figure(name).render_image(image_format))

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.render_html())}" style="width:100%;height:720px;border:0"></iframe>'


@contextmanager
def prepare_outputs(
    report: Path | None = None, plots: Sequence[str] = (), protected_paths: Sequence[Path | None] = ()
) -> Iterator[Callable[[Report], None]]:
    """Validate the output paths, and yield a function that writes a report to them. Each plot is [NAME=]FILE.

    `protected_paths` are the command's other files, which no output may overwrite.
    """
    plot_outputs = [_parse_plot_option(plot) for plot in plots]
    if report is not None and os.path.splitext(report)[1].lower() in (".svg", ".pdf", ".png"):
        raise ConfigError(f"a report is an HTML file, and {report} has an image extension. Use --plot for that.")
    paths = [*([] if report is None else [report]), *(path for _, path in plot_outputs)]
    check_output_paths(paths, protected_paths)
    for path in paths:
        _check_writable(path)
    if paths:
        import_module("merlinpy.engine.io.plots")  # reports a missing extra before the run
    directory = os.getcwd()  # a script may change the working directory

    def write_report(content: Report) -> None:
        if report is not None:
            content._save_page(os.path.join(directory, report))
        # Figures without data are saved last, so that their error does not lose the other outputs.
        for name, path in sorted(plot_outputs, key=lambda plot: plot[0] not in (None, *content.get_figure_factories())):
            content._save_figure(os.path.join(directory, path), name)

    yield write_report


def _parse_plot_option(plot: str) -> tuple[str | None, Path]:
    name, separator, path = plot.partition("=")
    if not separator or not name.isidentifier():
        get_image_format(plot)
        return None, plot
    if name not in FIGURES:
        raise ConfigError(
            f"there is no figure {name!r}. {suggest_name(name, FIGURES)} For a file {plot}, write ./{plot}."
        )
    get_image_format(path)
    return name, path


def _check_writable(path: Path) -> None:
    """Raise ConfigError unless `path` is writable. A pipe is not opened, since closing it would signal EOF."""
    if not os.path.basename(path):
        raise ConfigError(f"cannot write {os.fspath(path)!r}: it is not the name of a file.")
    if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
        with suppress(InterruptedError), write_atomically(path):
            raise InterruptedError  # aborts the atomic write, so no file is created
