import os
from typing import Any

from phasebake.engines.inventory import intact_engines
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import Engine
from phasebake.runtime.bundle.manifest import Graph

from ..options import BundleArgument, CacheDirOption, JsonOption
from ..output import print_json, print_table
from ..tables import print_engines


def command(bundle: BundleArgument, cache_dir: CacheDirOption = None, json: JsonOption = False) -> None:
    """Show a bundle's model, graphs, precision plan and engines."""
    opened = Bundle(bundle)
    opened.verify()
    engines = intact_engines(opened, cache_dir)
    if json:
        print_json(_document(opened, engines))
        return
    manifest = opened.manifest
    model, source = manifest.model, manifest.model.source
    relative = " (relative: no scale)" if model.depth and model.depth.unit == "relative" else ""
    print(f"{model.task}{relative}, patch size {model.patch_size}, output stride {manifest.output_stride}")
    first = manifest.graphs[0]
    print(f"Input: {first.input_text}, in batches of {first.batch_text}")
    if model.bit_depth:
        print(f"16-bit images are read as {model.bit_depth} bits.")
    print(f"From {source.location}" + (f" at {source.revision}" if source.revision else ""))
    if source.licence:
        print(f"Licence of the original weights: {source.licence}")
    if model.depth and model.depth.range:
        near, far = model.depth.range
        print(f"Depth from {near:g} to {far:g} m, averaging {model.depth.average}")
    print()
    print_table(("graphs", "fusion", "outputs"), dict.fromkeys(map(_outputs_row, manifest.graphs)))
    print_table(("graph", "file"), ((graph.label, graph.path) for graph in manifest.graphs))
    for path in manifest.unchecked:
        print(f"Not checked at export, for want of memory: {path}")
    if manifest.precision_plan:
        changes = ((c.precision, c.where, c.change, c.reason) for c in manifest.precision_plan)
        print_table(("precision", "where", "change", "why"), changes, keys=2)
    if engines:
        print_engines(engines)
    else:
        print("No engines. `phasebake build` makes them.")


def _outputs_row(graph: Graph) -> tuple[str, str, str]:
    rolling = "" if graph.rolling_phase is None else " rolling"
    outputs = ", ".join(f"{output.name} {'x'.join(map(str, output.shape))}" for output in graph.outputs)
    return f"K={graph.k}{rolling} {format_size(graph.size)}", graph.fusion, outputs


def _document(bundle: Bundle, engines: list[Engine]) -> dict[str, Any]:
    manifest = bundle.manifest
    return manifest.model_dump(mode="json", exclude={"files"}) | {
        "task": manifest.model.task,
        "graphs": [
            g.model_dump(mode="json")
            | {"size": format_size(g.size), "frame": g.frame and format_size(g.frame)}
            for g in manifest.graphs
        ],
        "engines": [
            e.record.model_dump(mode="json")
            | {"size": format_size(e.record.size), "path": os.path.relpath(e.path, bundle.root)}
            for e in engines
        ],
    }
