import shlex
from pathlib import Path
from typing import Annotated

import typer

from phasebake.engines.serving.triton import CHOICES, later_versions, write_repository
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import spell_choices

from ..options import BundleArgument, CacheDirOption, ReplaceOption
from ..output import print_table, say


def command(
    bundle: BundleArgument,
    out: Annotated[Path, typer.Option(help="The model repository. Other models in it are left alone.")],
    backend: Annotated[str, typer.Option(help=f"{spell_choices(CHOICES)}.")] = "auto",
    name: Annotated[
        str | None, typer.Option(help="Models are named NAME_k4.", show_default="the bundle's folder")
    ] = None,
    tensorrt_version: Annotated[
        str | None, typer.Option(help="The server's TensorRT, if the engines are from several.")
    ] = None,
    instances: Annotated[int, typer.Option(help="Copies of each model that run at once, on each GPU.")] = 1,
    cache_dir: CacheDirOption = None,
    force: ReplaceOption = False,
) -> None:
    """Write a model repository for NVIDIA Triton Inference Server."""
    out = out.expanduser().resolve()
    models = write_repository(
        Bundle(bundle),
        out,
        backend=backend,
        name=name,
        tensorrt_version=tensorrt_version,
        cache_dir=cache_dir and cache_dir.expanduser(),
        force=force,
        instances=instances,
    )
    rows = []
    for model in models:
        graph = model.graph
        plans = ", ".join(" ".join(filter(None, (e.record.gpu, e.record.gpu_name))) for e in model.engines)
        size, batch = format_size(graph.size), graph.batch_text
        rows.append((model.name, graph.k, size, batch, graph.precision, model.backend.name, plans or None))
    print_table(("model", "K", "size", "batch", "precision", "backend", "plans for"), rows)
    print(f"Input: {models[0].graph.input_text}")
    for model in models:
        if later := later_versions(out / model.name):
            say(f"This is version 1. With no version_policy, Triton serves only your {later[-1]}.")

    records = [engine.record for model in models for engine in model.engines]
    serve = ["tritonserver", f"--model-repository={out}"]
    if records:
        say(f"The plans are from TensorRT {records[0].version}, which the server must have too.")
    elif backend == "auto":
        say("Serving ONNX graphs: there is no standard TensorRT engine, and Triton cannot load RTX's.")
    if any(record.version_compatible for record in records):
        serve.append("--backend-config=tensorrt,version-compatible=true")
    print(f"Serve them with: {shlex.join(serve)}")
