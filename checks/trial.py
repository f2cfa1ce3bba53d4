"""Run a small ViT on one backend, for `doctor`. In a process of its own, since a bad driver can crash it.

tests/support/trial_bundle.py writes the bundle. Its weights are random: only its agreement matters.
"""

import json
import signal
import subprocess
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path

from phasebake.common.temporary import temporary_folder
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import CheckFailed, NotInstalled, PhasebakeError
from phasebake.runtime.verify.first_load import check_session, stored_reference

BUNDLE = Path(__file__).with_name("trial_bundle")
MOST_SECONDS = 600


def try_in_child(backend: Backend) -> str:
    """Says what ran, or raises with the cause."""
    with temporary_folder("a trial engine") as folder:
        command = [sys.executable, "-m", __name__, backend.name, str(folder)]
        try:
            child = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=MOST_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise PhasebakeError(f"It did not finish a small graph in {MOST_SECONDS} seconds.") from error
    last_words = " ".join(child.stderr.strip().splitlines()[-1:])
    if child.returncode:
        ending = signal.strsignal(-child.returncode) if child.returncode < 0 else f"status {child.returncode}"
        raise PhasebakeError(f"It crashed on a small graph ({ending}). {last_words}".strip())
    outcome = json.loads(child.stdout.strip().splitlines()[-1])
    if "ran" in outcome:
        return outcome["ran"]
    if outcome["not_installed"]:
        raise NotInstalled(outcome["error"])
    raise PhasebakeError(f"{outcome['error']} {last_words}".strip())


def try_here(backend: Backend, cache_dir: Path) -> str:
    bundle = Bundle(BUNDLE)
    if backend.runs_engines:
        build_engines(bundle, resolve_targets(), cache_dir)
    precision = bundle.manifest.precision if backend.target == "portable" else None  # its only portable graph
    graph = backend.graph_in(bundle, bundle.default_k, bundle.sizes[0], precision)
    with closing(backend.open(bundle, graph, Placement(cache_dir=cache_dir))) as session:
        agreement = check_session(session, stored_reference(bundle, graph))
    if not agreement.passed:
        raise CheckFailed(f"It gets a small graph wrong: {'; '.join(agreement.failures)}.")
    return f"ran a small ViT in {graph.precision} ({session.where})"


def main() -> None:
    try:
        with redirect_stdout(sys.stderr):
            outcome: dict[str, object] = {"ran": try_here(BACKENDS[sys.argv[1]], Path(sys.argv[2]))}
    except PhasebakeError as error:
        outcome = {"error": str(error), "not_installed": isinstance(error, NotInstalled)}
    print(json.dumps(outcome))


if __name__ == "__main__":
    main()
