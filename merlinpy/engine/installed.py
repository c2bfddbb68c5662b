"""Component classes provided by entry points of other packages. Imported lazily, since scanning them is slow."""

from importlib.metadata import EntryPoint, entry_points

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import ComponentTemplate

GROUP = "merlinpy.components"


class PluginError(ConfigError):
    """The class of an installed package's entry point cannot be loaded."""


def list_entry_points() -> dict[str, list[EntryPoint]]:
    """Return the entry points by name, without importing them."""
    points_by_name: dict[str, list[EntryPoint]] = {}
    for entry_point in entry_points(group=GROUP):
        points_by_name.setdefault(entry_point.name, []).append(entry_point)
    return points_by_name


def load_class(candidates: list[EntryPoint]) -> type:
    """Import the class of `candidates`, the entry points of one name."""
    entry_point = candidates[0]
    if any(candidate.value != entry_point.value for candidate in candidates):
        package_names = " and ".join(sorted(map(_get_package_name, candidates)))
        raise PluginError(
            f"the packages {package_names} each offer {entry_point.name!r}. Uninstall one, or import the class."
        )
    origin = f"the package {_get_package_name(entry_point)} offers {entry_point.name!r} as {entry_point.value}"
    try:
        cls = entry_point.load()
    except Exception as error:
        raise PluginError(f"{origin}, which cannot be imported: {type(error).__name__}: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, ComponentTemplate)):
        raise PluginError(f"{origin}, which is no subclass of one of merlinpy's script classes.")
    return cls


def _get_package_name(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module
