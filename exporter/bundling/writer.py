"""Write the files of a bundle, and last its manifest."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from safetensors.numpy import save

from phasebake.engines.serving.metadata import metadata_of
from phasebake.runtime.base.files import file_sha256, write_atomic
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle.consistency import seal_of
from phasebake.runtime.bundle.manifest import MANIFEST_NAME, FileEntry, Graph, Manifest, Target, TensorSpec
from phasebake.runtime.bundle.precisions import Precision
from phasebake.runtime.verify.agreement import Sample
from phasebake.runtime.version import VERSION

from ..method.variant import Variant
from ..model.dense import DenseModel
from ..passes.attention import count_attention
from ..passes.lower import lower
from ..passes.shapes import largest_tensor, shape_of, shape_with
from ..tracing.trace import INPUT_NAME, trace
from ..vit.plan import Plan
from .weight_file import WeightFile

LAYOUTS = {"image": "NHWC", "dense": "NCHW", "labels": "NHW", "variance": "NHW"}
RECORDED_LIBRARIES = ("torch", "transformers", "timm", "onnx", "onnxscript")

Form = tuple[Precision, Plan, Sequence[Target]]
"""The precision that graphs are named for, the plan that bakes them, and their targets."""


class BundleWriter:
    """Writes into a private folder, which the caller moves into place."""

    def __init__(self, root: Path, model: DenseModel) -> None:
        self.root, self.model = root, model
        self._graphs: list[Graph] = []
        self._weights: dict[Precision, WeightFile] = {}
        for folder in ("graphs", "references"):
            (root / folder).mkdir()

    def add_inputs(self, size: Size, images: np.ndarray) -> None:
        (self.root / _input_name(size)).write_bytes(save({"images": np.ascontiguousarray(images)}))

    def add_reference(self, variant: Variant, sample: Sample) -> str:
        """Returns the name that its graphs record."""
        (self.root / _reference_name(variant)).write_bytes(sample.to_bytes())
        return _reference_name(variant)

    def add_variant(self, variant: Variant, forms: Sequence[Form]) -> None:
        """Trace all its forms at once, and write a graph for each of their targets."""
        models = trace([self.model.bake_graph(variant, plan) for _, plan, _ in forms], variant)
        for traced, form in zip(models, forms, strict=True):
            self._add_form(traced, variant, *form)

    def _add_form(
        self, traced: ir.Model, variant: Variant, precision: Precision, plan: Plan, targets: Sequence[Target]
    ) -> None:
        weights_name = f"graphs/weights-{precision.name}.bin"
        if precision not in self._weights:
            self._weights[precision] = WeightFile(self.root / weights_name)
        self._weights[precision].take_weights(traced)
        attention = count_attention(traced)
        # With nothing to fuse the two graphs would be one.
        if not (attention and precision.has_ort_kernels):
            targets = ["portable"]
        for target in targets:
            lowered = lower(traced, target, plan.precision)
            path = f"graphs/{variant.name}-{precision.name}-{target}.onnx"
            graph = Graph(
                path=path,
                weights=(weights_name,),
                reference_input=_input_name(variant.size),
                reference=_reference_name(variant),
                **variant.graph_fields(),
                fusion=self.model.fusion_name,
                precision=precision.name,
                target=target,
                input=_spec(lowered.graph.inputs[0], variant),
                outputs=tuple(_spec(output, variant) for output in lowered.graph.outputs),
                largest_tensor=largest_tensor(lowered, variant.batch),
                attention_blocks=attention,
            )
            lowered.metadata_props.update(metadata_of(self.model.info, graph, variant.stride))
            ir.save(lowered, self.root / path)
            self._graphs.append(graph)

    def drop_graphs(self, precision: Precision) -> None:
        """To write them again, by another plan."""
        dropped = [graph for graph in self._graphs if graph.precision == precision.name]
        self._graphs = [graph for graph in self._graphs if graph not in dropped]
        del self._weights[precision]
        for name in {MANIFEST_NAME, *(name for graph in dropped for name in (graph.path, *graph.weights))}:
            (self.root / name).unlink()

    def finish(self, **fields: Any) -> None:
        for role, content in self.model.files().items():
            fields[role] = f"{role}.safetensors"
            (self.root / fields[role]).write_bytes(content)
        versions = {"phasebake": VERSION} | {name: metadata.version(name) for name in RECORDED_LIBRARIES}
        manifest = Manifest(
            model=self.model.info,
            graphs=tuple(self._graphs),
            versions=versions,
            files=file_entries(self.root),
            **fields,
        )
        write_manifest(self.root, manifest)


def write_manifest(root: Path, manifest: Manifest) -> None:
    sealed = manifest.model_copy(update={"seal": seal_of(manifest)})
    write_atomic(root / MANIFEST_NAME, sealed.model_dump_json(indent=1) + "\n")


def file_entries(root: Path) -> dict[str, FileEntry]:
    return {
        path.relative_to(root).as_posix(): FileEntry(sha256=file_sha256(path), bytes=path.stat().st_size)
        for path in sorted(root.rglob("*"))
        if path.is_file()
    }


def _input_name(size: Size) -> str:
    return f"references/input-{format_size(size)}.safetensors"


def _reference_name(variant: Variant) -> str:
    return f"references/{variant.name}.safetensors"


def _spec(value: ir.Value, variant: Variant) -> TensorSpec:
    assert value.name and value.dtype
    dtype: Any = value.dtype.numpy().name
    shape = shape_with(shape_of(value), variant.batch)
    layout = "NCHW" if variant.planar and value.name == INPUT_NAME else LAYOUTS[value.name][: len(shape)]
    return TensorSpec(name=value.name, dtype=dtype, shape=shape, layout=layout)
