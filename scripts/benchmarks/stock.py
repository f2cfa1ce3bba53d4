"""What one gets without phasebake: the method written plainly, through a stock `torch.onnx.export`."""

import copy
import shutil
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.exporter.bundling.writer import file_entries, write_manifest
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.sources import model_of
from phasebake.exporter.quiet import quiet_libraries
from phasebake.exporter.vit.plan import torch_dtype
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import MANIFEST_NAME, Graph
from phasebake.runtime.bundle.precisions import Precision


class Stock(nn.Module):
    def __init__(self, model: DenseModel, variant: Variant, batched: bool) -> None:
        super().__init__()
        self.model, self.variant, self.batched = model, variant, batched

    def forward(self, image: Tensor) -> Tensor:
        model, variant = self.model, self.variant
        (height, width), (canvas_height, canvas_width) = variant.size, variant.canvas
        pixels = image.to(model.pixel_mean.dtype).permute(0, 3, 1, 2) / 255
        pixels = (pixels - model.pixel_mean) / model.pixel_std
        views = [
            F.pad(pixels, (dx, canvas_width - width - dx, dy, canvas_height - height - dy), mode="reflect")
            for dx, dy in variant.phases
        ]

        def upsampled(batch: Tensor) -> Tensor:
            return F.interpolate(model(batch), size=variant.canvas, mode="bilinear")

        maps = upsampled(torch.cat(views)).chunk(variant.k) if self.batched else map(upsampled, views)
        crops = [
            one[:, :, dy : dy + height, dx : dx + width]
            for one, (dx, dy) in zip(maps, variant.phases, strict=True)
        ]
        mean = sum(crops[1:], crops[0]) / variant.k
        if variant.stride > 1:
            mean = F.interpolate(mean, size=variant.output_size, mode="bilinear")
        return mean.float()


def stock_bundle(
    bundle: Bundle, like: Graph, precision: Precision, batched: bool, folder: Path, opset: int | None = None
) -> Bundle:
    """A bundle around the stock graph, so that it is built, checked and timed as ours is."""
    if (folder / MANIFEST_NAME).is_file():
        return Bundle(folder)
    (folder / "references").mkdir(parents=True, exist_ok=True)
    for name in filter(None, (like.reference_input, like.reference, bundle.manifest.head)):
        shutil.copy(bundle.file(name), folder / name)
    model = copy.deepcopy(model_of(bundle)).to(torch_dtype(precision))
    path = f"k{like.k}-stock-{'batched' if batched else 'loop'}.onnx"
    with quiet_libraries(), torch.no_grad():
        torch.onnx.export(
            Stock(model, Variant.of_graph(bundle, like), batched).eval(),
            (torch.zeros(like.images_shape, dtype=torch.uint8),),
            folder / path,
            input_names=["image"],
            output_names=["dense"],
            opset_version=opset,
            verbose=False,
        )
    files = file_entries(folder)
    graph = like.model_copy(
        update={
            "path": path,
            "weights": (f"{path}.data",),
            "precision": precision.name,
            "target": "portable",
            "outputs": like.outputs[:1],
            "attention_blocks": like.attention_blocks * (1 if batched else like.k),
        }
    )
    changes = {
        "graphs": (graph,),
        "files": files,
        "precision": precision.name,
        "precision_plan": (),
    }
    write_manifest(folder, bundle.manifest.model_copy(update=changes))
    return Bundle(folder)
