"""Write a bundle's reference inputs and outputs in the form that `polygraphy run` loads."""

import shlex
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from phasebake.common.replacing import check_replaceable, first_bytes
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.session import as_input
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import PRECISIONS, Precision
from phasebake.runtime.errors import CheckFailed, InputError
from phasebake.runtime.verify.first_load import check_session, stored_reference

RUNNER = "phasebake-reference"
_GATES_ALLOWED = {"labels": 0, "dense": 3, "variance": 30}
_ARRAY, _MARK = b'"array": ', b'"written_by": "phasebake", '


def write_polygraphy_data(bundle: Bundle, k: int, size: Size, out: Path) -> str:
    """Returns the command that compares TensorRT with them.

    A bundle stores only a sample of PyTorch's outputs, so the whole maps come from the FP32 graph, which
    must first agree with that sample.
    """
    require("rtx", "Writing Polygraphy's files", "polygraphy")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a folder.")
    inputs_path, outputs_path = out / "inputs.json", out / "outputs.json"
    precision = bundle.manifest.precision
    exact, portable = bundle.exact_graph(k, size), bundle.find_graph(k, size, precision, "portable")
    reference = stored_reference(bundle, exact)
    images = reference[0][np.arange(exact.batch) % len(reference[0])]
    feed = {exact.input.name: as_input(exact, images)}
    with closing(OrtCpuSession(bundle, exact)) as session:
        if failures := check_session(session, reference).failures:
            raise CheckFailed(f"{exact.label} disagrees with the reference: {'; '.join(failures)}.")
        outputs = session.run(images, exact.output_names)

    comparator = import_module("polygraphy.comparator")
    results = comparator.RunResults()
    results.add([outputs], runner_name=RUNNER)
    _write_marked({inputs_path: [feed], outputs_path: results})

    command = [
        "polygraphy",
        "run",
        str(bundle.graph_file(portable)),
        "--trt",
        "--strongly-typed",
        "--validate",
    ]
    if exact.variable_batch:
        command += ["--input-shapes", f"{exact.input.name}:[{','.join(map(str, exact.input.shape))}]"]
    command += ["--load-inputs", str(inputs_path), "--load-outputs", str(outputs_path)]
    return shlex.join(command + _tolerances(outputs, PRECISIONS[precision]))


def _tolerances(outputs: Mapping[str, np.ndarray], precision: Precision) -> list[str]:
    options = f"--check-error-stat quantile --error-quantile {precision.label_gate} --rtol 0 --atol".split()
    for name, values in outputs.items():
        typical = np.sqrt(np.mean(np.square(values, dtype=np.float64)))
        options.append(f"{name}:{_GATES_ALLOWED[name] * precision.l2_gate * typical:.2g}")
    return options


def _write_marked(documents: Mapping[Path, object]) -> None:
    """Users keep Polygraphy's files of their own under these names. It ignores a further key in an array."""
    texts = {
        path: import_module("polygraphy.json").to_json(data).encode() for path, data in documents.items()
    }
    for path, text in texts.items():
        check_replaceable("--out", path, "phasebake's reference data", partial(_is_ours, text))
    for path, text in texts.items():
        write_atomic(path, text.replace(_ARRAY, _MARK + _ARRAY))


def _is_ours(unmarked: bytes, path: Path) -> bool:
    return _MARK in first_bytes(path) or path.read_bytes() == unmarked
