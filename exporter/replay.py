"""Run a bundle's PyTorch model again, from the manifest's record of it."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ..runtime.bundle import Bundle
from ..runtime.bundle.manifest import Graph
from ..runtime.verify.first_load import Reference
from .bundling.sampling import Sampler
from .calibration import fit_photo
from .method.variant import Variant
from .model.dense import DenseModel
from .model.fusions.catalogue import apply_fusion
from .model.sources import model_of


def variant_of(bundle: Bundle, graph: Graph) -> Variant:
    whole = bundle.exact_graph(graph.k, graph.size)
    return Variant(
        whole.phases,
        graph.size,
        bundle.manifest.model.patch_size,
        bundle.manifest.output_stride,
        graph.batch,
        graph.output_names,
        graph.phase_chunk,
        graph.rolling_phase,
    )


def fused_model_of(bundle: Bundle) -> DenseModel:
    """`model_of`, with the bundle's fusion in place of the uniform mean."""
    manifest = bundle.manifest
    fusion = bundle.file(manifest.fusion) if manifest.fusion else manifest.graphs[0].fusion
    return apply_fusion(model_of(bundle), fusion, [variant_of(bundle, graph) for graph in manifest.graphs])


def fresh_references(bundle: Bundle, photos: Sequence[np.ndarray]) -> Callable[[Graph], Reference]:
    """References from PyTorch, now, on the given photos."""
    manifest = bundle.manifest
    sample = Sampler(fused_model_of(bundle), manifest.reference_precision == "fp64", manifest.beyond_fp32)

    @cache
    def for_variant(variant: Variant) -> Reference:
        images = np.stack([fit_photo(photo, variant.size) for photo in photos])
        return images, sample(images, variant)

    return lambda graph: for_variant(variant_of(bundle, graph))
