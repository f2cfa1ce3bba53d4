import platform
from dataclasses import asdict

import typer

from ...runtime import doctor
from ..options import JsonOption
from ..output import print_json, print_table


def command(json: JsonOption = False) -> None:
    """Show what is installed, which backends work, and how to mend the others."""
    versions = {"python": platform.python_version(), **doctor.installed_versions()}
    backends, tools, problems = doctor.examine_backends(), doctor.examine_tools(), doctor.problems()
    if json:
        findings = {"backends": list(map(asdict, backends)), "tools": list(map(asdict, tools))}
        print_json({"versions": versions, **findings, "problems": problems})
    else:
        print_table(("package", "version"), versions.items())
        for title, findings in (("backend", backends), ("needed for", tools)):
            print_table(
                (title, "works", ""), ((f.name, "yes" if f.works else "no", f.detail) for f in findings)
            )
        for problem in problems:
            print(f"Problem: {problem}")
    raise typer.Exit(0 if any(backend.works for backend in backends) and not problems else 1)
