"""A packet-level simulator of HPC and AI interconnects that runs SST-Merlin scripts."""

import os
from importlib import import_module

from merlinpy import compiled as compiled  # must be imported first: it selects the compiled or interpreted engine
from merlinpy.version import __version__ as __version__


def __getattr__(name: str) -> object:
    """Import a submodule, or a name of `merlinpy.api.exports`, on first use. `__init__.pyi` has the static types."""
    if any(os.path.exists(os.path.join(__path__[0], name + suffix)) for suffix in ("/__init__.py", ".py")):
        return import_module(f"{__name__}.{name}")
    exports = import_module(f"{__name__}.api.exports")
    if name == "__all__":
        return exports.STAR_NAMES
    if name not in exports.PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, exports.load_export(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *import_module(f"{__name__}.api.exports").PUBLIC})
