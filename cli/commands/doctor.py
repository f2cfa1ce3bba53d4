from dataclasses import asdict

import typer

from phasebake.checks import doctor
from phasebake.runtime.backends.backend import Backend

from ..options import JsonOption
from ..output import print_json, print_table, steps


def command(json: JsonOption = False) -> None:
    """Show what is installed, run a small graph on each backend, and say how to mend this machine."""
    from phasebake.checks.trial import try_in_child

    with steps() as progress:

        def run_on(backend: Backend) -> str:
            progress(f"Running a small graph on {backend.name}")
            return try_in_child(backend)

        backends, tools = doctor.examine_backends(run_on), doctor.examine_tools()
    versions, problems, remedy = doctor.installed_versions(), doctor.problems(), doctor.mending(backends)
    if json:
        findings = {"backends": list(map(asdict, backends)), "tools": list(map(asdict, tools))}
        print_json({"versions": versions, **findings, "problems": problems, "remedy": remedy})
    else:
        print_table(("package", "version"), (pair for pair in versions.items() if pair[1]))
        _print_findings("backend", backends)
        _print_findings("part", tools)
        for problem in problems:
            print(f"Problem: {problem}")
        if remedy:
            print(remedy)
    raise typer.Exit(0 if any(backend.works for backend in backends) and not problems else 1)


def _print_findings(title: str, findings: list[doctor.Finding]) -> None:
    """What is wrong stands below the table, where a command in it stays on one line and can be pasted."""
    rows = ((one.name, "yes", one.detail) if one.works else (one.name, "no", "") for one in findings)
    print_table((title, "works", ""), rows)
    for reason in dict.fromkeys(one.detail for one in findings if not one.works):
        print(f"{', '.join(one.name for one in findings if one.detail == reason)}: {reason}\n")
