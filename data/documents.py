"""Read text, JSON and YAML files, with errors that name the file."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from phasebake.runtime.base.extras import require
from phasebake.runtime.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")

Model = TypeVar("Model", bound=BaseModel)


class Entry(BaseModel):
    # Ids and names are numbers from some tools, and text from others.
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


def read_text(path: Path) -> str:
    not_text = InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:  # UTF-16 with no byte order mark decodes, wrongly
        raise not_text
    return text


def read_json(path: Path, **hooks: Any) -> Any:
    text = read_text(path)
    try:
        return json.loads(text, **hooks)
    except (ValueError, RecursionError) as error:
        # After a semicolon comes advice for programmers, where a number is too long.
        raise InputError(f"{path} is not valid JSON: {str(error).partition(';')[0]}.") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a class can be called `no` or `007`."""
    require("eval", f"Reading {path}", "yaml")
    import yaml

    text = read_text(path)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def parse_as(model: type[Model], content: Any, path: Path | str, kind: str) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        fault = max(error.errors(), key=lambda one: len(one["loc"]))
        where = ".".join(map(str, fault["loc"])) or "its top level"
        got = "" if fault["type"] == "missing" else f"; got {fault['input']!r:.60}"
        raise InputError(f"{path} is not {kind}. At {where}: {fault['msg']}{got}.") from error
