"""The directory that holds the points of sweeps, and the manifests with which a sweep resumes."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import write_atomically
from merlinpy.frontends.sweeps import point
from merlinpy.frontends.sweeps.inputs import NamedInputs
from merlinpy.frontends.sweeps.point import PointJob, PointOutcome
from merlinpy.version import __version__

DEFAULT_STORE = ".merlinpy-sweep"


class PointStore:
    """A point's directory is named JOB_KEY-SWEEP_ID-SUFFIX. The manifest of a sweep's settings holds its latest id."""

    def __init__(self, path: str | os.PathLike[str], settings_key: str, inputs: NamedInputs, resume: bool) -> None:
        self._root = os.path.abspath(path)
        try:
            if not os.path.isdir(self._root):
                os.makedirs(self._root, exist_ok=True)
                Path(self._root, ".gitignore").write_bytes(b"*\n")
            tempfile.TemporaryFile(dir=self._root).close()
        except OSError as error:
            raise ConfigError(f"cannot keep points in {path}: {error.strerror}. Name another --store.") from None
        manifest_path = Path(self._root, f"sweep-{settings_key}.json")
        digests = {**inputs.digests, "merlinpy's version": __version__}
        self._directories: dict[str, list[str]] = {}  # point directories keyed by job key
        if resume and manifest_path.exists():
            self._sweep_id, stored_digests = _read_manifest(manifest_path)
            changed_names = [name for name, digest in digests.items() if stored_digests.get(name, digest) != digest]
            if changed_names:
                raise ConfigError(
                    f"cannot resume the sweep, because {', '.join(changed_names[:10])} changed since it started. "
                    "Omit --resume to run every point again."
                )
            digests = stored_digests | digests
            for directory in Path(self._root).glob(f"*-{self._sweep_id}-*"):
                self._directories.setdefault(directory.name.partition("-")[0], []).append(str(directory))
        else:
            self._sweep_id = os.urandom(8).hex()
        with write_atomically(manifest_path) as manifest_file:
            json.dump({"id": self._sweep_id, "inputs": digests}, manifest_file)

    def get_directory_prefix(self, job: PointJob) -> str:
        return os.path.join(self._root, f"{job.compute_key()}-{self._sweep_id}-")

    def find_point(self, job: PointJob) -> tuple[PointOutcome, str] | None:
        """Return the outcome and directory of the resumed sweep's run of `job`, if it has intact results."""
        for directory in self._directories.get(job.compute_key(), ()):
            with suppress(OSError, ValueError, TypeError):
                if os.path.getsize(os.path.join(directory, point.RESULTS_FILE)):
                    return point.read_outcome(directory), directory
        return None


def _read_manifest(path: Path) -> tuple[str, dict[str, str]]:
    try:
        manifest = json.loads(path.read_bytes())
        return str(manifest["id"]), dict(manifest["inputs"])
    except OSError, ValueError, TypeError, KeyError:
        raise ConfigError(f"cannot resume the sweep, because {path} is corrupt. Omit --resume.") from None
