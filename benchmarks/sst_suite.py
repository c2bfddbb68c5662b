"""Runs the tests of SST's own Merlin suite, unchanged, and compares each output with SST's reference.

python benchmarks/sst_suite.py PATH_OF_SST_ELEMENTS [WORD ...]
"""

import difflib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click


def _normalize_lines(text: str) -> list[str]:
    """Return the normalized lines of `text`, sorted as SST's test suite compares them."""
    return sorted(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _find_differences(test_directory: Path, case: str) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:  # some tests write files
        command = [sys.executable, "-m", "merlinpy", "run", str(test_directory / f"{case}.py")]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        return [f"exit status {process.returncode}", *process.stderr.splitlines()[-3:]]
    reference_output = (test_directory / "refFiles" / f"test_merlin_{case}.out").read_text(encoding="utf-8")
    diff_lines = difflib.unified_diff(
        _normalize_lines(reference_output), _normalize_lines(process.stdout), n=0, lineterm=""
    )
    return [line for line in list(diff_lines)[2:] if not line.startswith("@@")]


@click.command()
@click.argument("elements", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("words", nargs=-1)
def main(elements: Path, words: tuple[str, ...]) -> None:
    """ELEMENTS is the source of sst-elements. With WORDS, only the tests that have one in their name are run."""
    test_directory = elements / "src/sst/elements/merlin/tests"
    suite_path = test_directory / "testsuite_default_merlin.py"
    if not suite_path.is_file():
        raise click.UsageError(f"there is no {suite_path}.")
    cases = re.findall(r'self\.merlin_test_template\("(\w+)"', suite_path.read_text(encoding="utf-8"))
    cases = [case for case in cases if "ember" not in case and any(word in case for word in words or [""])]
    match_count = 0
    for case in cases:
        start_time = time.perf_counter()
        differences = _find_differences(test_directory, case)
        match_count += not differences
        verdict = f"{len(differences)} lines differ" if differences else "agrees"
        print(f"{case:32} {time.perf_counter() - start_time:6.1f} s  {verdict}", flush=True)
        print("".join(f"    {line}\n" for line in differences[:4]), end="")
    print(f"{match_count} of {len(cases)} agree")
    sys.exit(match_count < len(cases))


if __name__ == "__main__":
    main()
