"""FILE.py:FUNCTION: run the user's file, and take the module that its function returns."""

import re
import sys
import traceback
from contextlib import redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from torch import nn

from phasebake.runtime.errors import InputError


def split_function(name: object) -> tuple[Path, str] | None:
    found = re.fullmatch(r"(.+\.py)(?::(.*))?", str(name)) if isinstance(name, str | Path) else None
    return (Path(found[1]).expanduser(), found[2] or "") if found else None


def run_function(path: Path, function: str) -> nn.Module:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not function.isidentifier():
        raise InputError(f"Name the function that returns the module: --backbone {path}:FUNCTION")
    spec = spec_from_file_location(f"_phasebake_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = code = module_from_spec(spec)
    # As for a script, its neighbours can be imported, even from `forward`.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # ours may be a JSON document
            spec.loader.exec_module(code)
            module = make() if callable(make := getattr(code, function, None)) else None
    except (Exception, SystemExit) as error:  # the code is the user's
        lines = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin
        ]
        at = f", at line {lines[-1].lineno}" if lines else ""
        raise InputError(f"{path}:{function} failed{at}: {type(error).__name__}: {error}") from error
    if not callable(make):
        raise InputError(f"{path} has no function {function}.")
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{path}:{function} must return an nn.Module; it returned a {type(module).__name__}."
        )
    return module
