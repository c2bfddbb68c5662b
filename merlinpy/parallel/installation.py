"""Detects the launcher of this process and selects its MPI library. A machine often has several of each."""

import os
import sys
import warnings
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any

from merlinpy.engine.errors import ConfigError

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")
_LIBRARY = "libmpi.{}.dylib" if sys.platform == "darwin" else "libmpi.so.{}"
_MPICH, _OPEN_MPI = _LIBRARY.format(12), _LIBRARY.format(40)


def get_launched_size() -> int:
    """Return the number of processes that mpiexec or srun started, or 0 without a launcher."""
    if (process_count := _read_integer_variable(_SIZE_VARIABLES)) is not None:
        return process_count
    if (rank := _read_integer_variable(_RANK_VARIABLES)) is None:
        return 0
    # This launcher sets no size variable.
    return max(rank + 1, load_mpi().COMM_WORLD.Get_size() if PathFinder.find_spec("mpi4py") else 0)


def _read_integer_variable(variable_names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in variable_names if os.environ.get(name, "").isdecimal()), None)


def clear_launcher_variables() -> None:
    """Remove the launcher's environment variables, so that child processes do not try to join its job."""
    for name in list(os.environ):
        is_setting = "_MCA_" in name
        if name in _SIZE_VARIABLES or (name.startswith(("PMI_", "PMIX_")) and not is_setting):
            del os.environ[name]


def require_mpi(packages: tuple[str, ...] = ("mpi4py", "kahip"), extra: str = "mpi") -> None:
    """Raise ConfigError unless `packages` are installed. The defaults are those of a partitioned run."""
    if missing_names := [name for name in packages if PathFinder.find_spec(name) is None]:
        raise ConfigError(
            f"several processes need {' and '.join(missing_names)}. Install the extra: pip install 'merlinpy[{extra}]'"
        )


def find_bundled_mpich() -> tuple[str, dict[str, str]] | None:
    """Return the launcher of the MPICH that was installed with mpi4py, and the variables that select its library."""
    spec = PathFinder.find_spec("mpi4py")
    install_prefix = (spec and spec.origin) or ""
    for _ in range(5):  # PREFIX/lib/python3.X/site-packages/mpi4py/__init__.py
        install_prefix = os.path.dirname(install_prefix)
    launcher_path, mpich_library_path = f"{install_prefix}/bin/mpiexec.hydra", f"{install_prefix}/lib/{_MPICH}"
    if not (os.path.exists(launcher_path) and os.path.exists(mpich_library_path)):
        return None
    environment_variables = {"MPI4PY_LIBMPI": mpich_library_path}
    if library_path := os.environ.get("LD_LIBRARY_PATH"):  # another UCX or libfabric on this path breaks MPICH
        environment_variables["LD_LIBRARY_PATH"] = f"{install_prefix}/lib/mpich:{library_path}"
    return launcher_path, environment_variables


def load_mpi() -> Any:
    """Start MPI, and return `mpi4py.MPI`."""
    require_mpi(("mpi4py",), "cluster")
    advice = "Install the extra, which has one: pip install 'merlinpy[mpi]'"
    # The extra's MPICH aborts under a launcher that supports only PMIx, as Open MPI's does.
    is_pmix_only = "PMIX_RANK" in os.environ and not os.environ.keys() & {"PMI_FD", "PMI_PORT"}
    if is_pmix_only and (bundled_mpich := find_bundled_mpich()):
        os.environ.setdefault("MPI4PY_LIBMPI", _OPEN_MPI)
        advice = (
            f"Start the processes with {bundled_mpich[0]} or with srun --mpi=pmi2. "
            "To use this launcher, load the module of its MPI and run: pip uninstall mpich"
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI")  # Communicator.join_world reports this case
            return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[-1]
        raise ConfigError(f"no MPI library suits the launcher ({cause}). {advice}") from None
