"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import logging
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.version import VERSION

from . import commands
from .output import LogHandler, say
from .signals import STOP_SIGNALS, handling

WORKFLOW_ORDER = ("tune", "export", "build", "inspect", "validate", "predict", "bench")


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Bake phase marginalization into one ONNX graph and FP16 TensorRT engines."""


def create_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in dict.fromkeys([*(name for name in WORKFLOW_ORDER if name in names), *names]):
        app.command(name.replace("_", "-"))(import_module(f"{commands.__name__}.{name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    logger, handler = logging.getLogger("phasebake"), LogHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        # An exit unwinds, so that a terminated command clears its partial files.
        with handling(STOP_SIGNALS, lambda number: sys.exit(128 + number)):
            create_app()(arguments, prog_name="phasebake")
    except PhasebakeError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
        sys.exit(1)
    finally:
        logger.removeHandler(handler)
