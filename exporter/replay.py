"""Run or export a bundle's PyTorch model again, from the manifest's record of it."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import DepthAverage, Graph
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.images.loading import ImageLike, load_image
from phasebake.runtime.verify.first_load import Reference, stored_reference

from .bundling.sampling import Sampler
from .calibration import in_form
from .method.variant import Variant
from .model.dense import DenseModel
from .model.fusions.catalogue import apply_fusion
from .model.sources import model_of
from .pipeline import export


def fused_model_of(bundle: Bundle) -> DenseModel:
    """`model_of`, with the bundle's fusion in place of the uniform mean."""
    manifest = bundle.manifest
    fusion = bundle.file(manifest.fusion) if manifest.fusion else manifest.graphs[0].fusion
    return apply_fusion(
        model_of(bundle), fusion, [Variant.of_graph(bundle, graph) for graph in manifest.graphs]
    )


def fresh_references(bundle: Bundle, photos: Sequence[ImageLike]) -> Callable[[Graph], list[Reference]]:
    """References from PyTorch, now, on the given photos."""
    manifest, pixels = bundle.manifest, [load_image(photo, bundle.bit_depth) for photo in photos]
    sample = Sampler(fused_model_of(bundle), manifest.reference_precision == "fp64", manifest.beyond_fp32)

    @cache
    def for_variant(variant: Variant) -> Reference:
        images = in_form(pixels, variant.framing.image, variant.form)
        return images, sample(images, variant)

    return lambda graph: [for_variant(Variant.of_graph(bundle, graph))]


def export_again(
    bundle: Bundle, like: Graph, out: Path, depth_average: DepthAverage | None = None, **changes: Any
) -> Bundle:
    """With one graph's settings and stored photos, and the uniform mean. `changes` go to `export`."""
    framing = Variant.of_graph(bundle, like).framing
    settings = {
        "phases": like.phases,
        "size": like.size,
        "precision": like.precision,
        "output_stride": bundle.manifest.output_stride,
        "max_batch" if like.variable_batch else "batch": like.batch,
        "frame": like.frame,
        "input": like.input_form,
        "yuv": like.yuv,
        "phase_chunk": like.phase_chunk,
        "scale": like.scale,
        "refine": like.refine,
        "outputs": like.output_names,
        "images": [framing.scale(Frame.of(image, like.form)) for image in stored_reference(bundle, like)[0]],
        "store_images": True,
        "bit_depth": bundle.bit_depth,
        "engines": False,
    }
    return Bundle(export(model_of(bundle, depth_average), out=out, **settings | changes), bundle.backbone)
