import platform
from dataclasses import asdict

import typer

from phasebake.checks import doctor

from ..options import JsonOption
from ..output import print_json, print_table


def command(json: JsonOption = False) -> None:
    """Show what is installed, run a small graph on each backend, and say how to mend this machine."""
    from phasebake.checks.trial import try_in_child

    versions = {"python": platform.python_version(), **doctor.installed_versions()}
    backends, tools = doctor.examine_backends(try_in_child), doctor.examine_tools()
    problems, remedy = doctor.problems(), doctor.mending(backends)
    if json:
        findings = {"backends": list(map(asdict, backends)), "tools": list(map(asdict, tools))}
        print_json({"versions": versions, **findings, "problems": problems, "remedy": remedy})
    else:
        print_table(("package", "version"), versions.items())
        for title, findings in (("backend", backends), ("needed for", tools)):
            print_table(
                (title, "works", ""), ((f.name, "yes" if f.works else "no", f.detail) for f in findings)
            )
        for problem in problems:
            print(f"Problem: {problem}")
        if remedy:
            print(remedy)
    raise typer.Exit(0 if any(backend.works for backend in backends) and not problems else 1)
