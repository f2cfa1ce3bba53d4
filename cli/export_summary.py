"""The few lines that an export ends with."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from phasebake.checks.validation import Report
from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import Engine
from phasebake.runtime.bundle.manifest import Graph, Manifest, method_name
from phasebake.runtime.bundle.precisions import PRECISIONS

from .tables import gate_text, print_caveats

if TYPE_CHECKING:
    from phasebake.exporter.pipeline import Exported


def print_export(exported: "Exported") -> None:
    manifest, path = Bundle(exported).manifest, _from_here(exported.path)
    source = manifest.model.source
    print(f"Wrote {path}: {manifest.model.task} from {source.location}.")
    print(_contents(manifest))
    if (first := manifest.graphs[0]).is_framed:
        print(*_frame_lines(first), sep="\n")
    if exported.holds_own_photos:
        print("Its references/ folder holds some of your photos, which whoever gets the bundle can see.")
    print(*agreement_lines(exported.report), sep="\n")
    print_caveats(exported.report)
    if PRECISIONS[manifest.precision].quantized:
        print("A CPU now runs this bundle in INT8. On a GPU, its speed has not been measured.")
    if source.licence:
        print(f"Licence of the original weights: {source.licence}")
    if exported.engines:
        print(_built(exported.engines))
    else:
        print(f"No engines were built: {exported.why_no_engines}")
        print(f"On the machine with the GPU, run: phasebake build {shlex.quote(str(path))}")
    print(f"To try it: phasebake predict {shlex.quote(str(path))} PHOTO --out results")


def agreement_lines(report: Report) -> Iterator[str]:
    """How many graphs passed, the one that came nearest its gate, and any gate that was raised."""
    judged = [(check.graph, check.agreement) for check in report.checks if check.agreement]
    passed, total = sum(agreement.passed for _, agreement in judged), len(report.checks)
    verdict = f"{'All' if passed == total else f'{passed} of'} {total} graphs agree with PyTorch on a CPU."
    if errors := [(a.relative_l2, a.gate, g.precision) for g, a in judged if a.relative_l2 is not None]:
        error, gate, precision = max(errors, key=lambda one: one[0] / one[1])
        verdict += f" Worst relative error: {error:.1e} in {precision} (gate {gate_text(gate)})."
    elif shares := [
        (a.label_agreement, PRECISIONS[g.precision]) for g, a in judged if a.label_agreement is not None
    ]:
        share, held = max(shares, key=lambda one: (1 - one[0]) / (1 - one[1].label_gate))
        verdict += f" Worst label agreement: {share:.2%} in {held.name} (gate {held.label_gate:.1%})."
    yield verdict
    for name, held in PRECISIONS.items():
        highest = max((agreement.gate for graph, agreement in judged if graph.precision == name), default=0)
        if highest > held.l2_gate:
            yield f"The {name} gate was raised from {gate_text(held.l2_gate)} to as much as {highest:.2e}."


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _contents(manifest: Manifest) -> str:
    graphs = manifest.graphs
    methods = dict.fromkeys(method_name(graph.k, graph.scale, graph.refine) for graph in graphs)
    sizes = dict.fromkeys(format_size(graph.size) for graph in graphs)
    precisions = dict.fromkeys([manifest.precision, *(graph.precision for graph in graphs)])
    return f"It holds {', '.join(methods)} at {', '.join(sizes)}, in {' and '.join(precisions)}."


def _frame_lines(graph: Graph) -> Iterator[str]:
    keyword = "" if graph.form == RGB else f' From Python: predictor(frame, pixels="{graph.pixels}").'
    yield f"It takes {graph.input_text}.{keyword}"
    if graph.frame and {"dense", "labels"} <= set(graph.output_names):
        megabytes = 4 * math.prod(graph.outputs[0].shape[1:]) / 1e6
        yield f"Each frame's logits take {megabytes:,.1f} MB. --outputs labels leaves them out."


def _built(engines: Sequence[Engine]) -> str:
    records = [engine.record for engine in engines]
    gpus = ", ".join(dict.fromkeys(record.gpu for record in records))
    line = f"Built {len(records)} engine{'s' * (len(records) > 1)} for {gpus}"
    # Not every builder counts them, and a model that is traced whole has no known blocks.
    counts = [
        (r.fused_attention, r.attention_blocks)
        for r in records
        if r.fused_attention is not None and r.attention_blocks
    ]
    if counts:
        fused, blocks = map(sum, zip(*counts, strict=True))
        line += f", with fused attention in {fused} of {blocks} blocks"
    return f"{line}. Each is checked when first loaded."
