"""An export's options, and every rule about what goes with what.

Each rule is checked as soon as it can be: when the options are made, if it needs no model; in `check_source`,
before any weights are fetched, if the kind of model tells; and else in `variants`, before any slow step.
"""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import get_args

from torch import nn

from phasebake.common.progress import Progress, no_progress
from phasebake.engines.limits import MAX_ELEMENTS, describe_excess, has_element_limit
from phasebake.engines.targets import BuildTarget
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.pixels import FLOAT_NCHW, INPUT_FORMS, RGB, UINT8_NHWC, PixelForm
from phasebake.runtime.base.sizes import Size, SizeLike, format_size
from phasebake.runtime.bundle import DEFAULT_K
from phasebake.runtime.bundle.manifest import DepthAverage, Phase, Task, check_bit_depth
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing

from .calibration import Photos
from .checkpoints.hub import Repository, split_settings
from .checkpoints.module_file import split_function
from .checkpoints.preprocessing import Normalisation, Rgb
from .checkpoints.unused import check_no_head_dropped
from .method.variant import Variant, phase_set
from .model.dense import DenseModel
from .model.fusions.catalogue import fusion_k, is_uniform
from .model.headed import HeadedBackbone
from .model.own_module import patch_size_in
from .model.sources import check_head_file, is_own_module, is_whole_model
from .model.wrapped import WrappedModule
from .option_values import (
    MAX_PHASES,
    check_choice,
    check_class_names,
    check_count,
    check_refine,
    check_scale,
    read_depth_range,
    read_frame_size,
    read_ks,
    read_outputs,
    read_phases,
    read_precision,
    read_sizes,
)

logger = logging.getLogger("phasebake")

DEFAULT_SIZE = 512, 512
MAX_BATCH = 64
MAX_DENSE_VALUES = 1 << 29


@dataclass(frozen=True)
class ExportOptions:
    """The fields are `export`'s parameters, as they were given. `--help` describes them."""

    backbone: StrPath | nn.Module
    _: KW_ONLY
    head: StrPath | None = None
    k: int | str | Sequence[int] | None = None
    size: str | Size | Sequence[str | Size] | None = None
    frame: SizeLike | None = None
    precision: str = "fp16"
    output_stride: int | None = None
    batch: int = 1
    max_batch: int | None = None
    input: str = UINT8_NHWC
    yuv: str | None = None
    images: Photos | None = None
    store_images: bool = False
    bit_depth: int | None = None
    out: StrPath | None = None
    phases: str | Sequence[Phase] | None = None
    outputs: str | Sequence[str] | None = None
    depth_range: str | tuple[float, float] | None = None
    depth_average: DepthAverage | None = None
    phase_chunk: int | None = None
    fusion: StrPath | None = None
    rolling: bool = False
    refine: float | None = None
    scale: float = 1.0
    gpu: str | Sequence[str] | None = None
    engines: bool = True
    patch_size: int | None = None
    task: Task | None = None
    mean: Rgb | None = None
    std: Rgb | None = None
    class_names: Sequence[str] | None = None
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        self._check_each()
        self._check_method()
        self._check_frame()
        self._check_others()

    @cached_property
    def sizes(self) -> list[Size]:
        """Unless given, a frame's is its own shape, so that no token is spent on padding."""
        if self.size is None and self.frame_size:
            return [min(self.frame_size, Framing(self.frame_size, DEFAULT_SIZE, 1).scaled)]
        return read_sizes(DEFAULT_SIZE if self.size is None else self.size)

    @cached_property
    def frame_size(self) -> Size | None:
        return None if self.frame is None else read_frame_size(self.frame)

    @cached_property
    def form(self) -> PixelForm:
        return PixelForm.named(self.input, self.yuv)

    @cached_property
    def listed_phases(self) -> tuple[Phase, ...] | None:
        return None if self.phases is None else read_phases(self.phases)

    @cached_property
    def ks(self) -> list[int]:
        if self.listed_phases:
            return [len(self.listed_phases)]
        usual = self._trained_k or (1 if self.refine else DEFAULT_K)
        return read_ks(usual if self.k is None else self.k)

    @cached_property
    def _trained_k(self) -> int | None:
        return None if self.fusion is None else fusion_k(self.fusion)

    @property
    def fuses(self) -> bool:
        return self.fusion is not None and not is_uniform(self.fusion)

    @property
    def metres(self) -> tuple[float, float] | None:
        return None if self.depth_range is None else read_depth_range(self.depth_range)

    @property
    def normalisation(self) -> Normalisation | None:
        return None if self.mean is None or self.std is None else Normalisation.of(self.mean, self.std)

    @property
    def destination(self) -> Path:
        if self.out is not None:
            return Path(self.out).expanduser().resolve()
        if isinstance(self.backbone, nn.Module):
            name = type(self.backbone).__name__
        elif function := split_function(self.backbone):
            name = f"{function[0].stem}-{function[1]}"
        else:
            path = Path(split_settings(self.backbone)[0]).expanduser().resolve()
            name = path.stem if path.is_file() else path.name
        return Path("bundles", re.sub(r"[^\w.-]+", "-", name)).resolve()

    def _check_each(self) -> None:
        if not isinstance(self.backbone, str | PathLike | nn.Module):
            kind = type(self.backbone).__name__
            raise InputError(
                f"The backbone is a name, a folder, a file or an nn.Module; got a {kind}. "
                "A state dict has no architecture: load it into its model, and give that."
            )
        check_head_file(self.head)
        read_precision(self.precision)
        read_outputs(self.outputs, None)
        check_scale(self.scale, self.sizes)
        check_refine(self.refine)
        check_bit_depth(self.bit_depth)
        check_class_names(self.class_names)
        check_choice("--input", str(self.input).lower(), INPUT_FORMS)
        check_choice("--task", self.task, get_args(Task))
        check_choice("--depth-average", self.depth_average, get_args(DepthAverage))
        check_count("--batch", self.batch, MAX_BATCH)
        check_count("--max-batch", self.max_batch, MAX_BATCH)
        check_count("--output-stride", self.output_stride, 64)
        check_count("--phase-chunk", self.phase_chunk, MAX_PHASES)
        check_count("--patch-size", self.patch_size, 256)
        _ = self.ks, self.metres, self.normalisation  # reading them checks them

    def _check_method(self) -> None:
        variance = "variance" in read_outputs(self.outputs, None)
        if self.phases is not None and self.k is not None:
            raise InputError("Give either --k or --phases, not both.")
        if (trained := self._trained_k) and (other := [k for k in self.ks if k != trained]):
            raise InputError(
                f"{self.fusion} was trained for K={trained}, not K={other[0]}. Export it with --k {trained}."
            )
        if self.refine and (self.fuses or self.rolling or variance):
            raise InputError("--refine cannot go with --fusion, --rolling or the variance output.")
        if self.refine and self.head is None and not isinstance(self.backbone, DenseModel):
            raise InputError("--refine is for segmentation, with a known backbone and a --head.")
        if self.fuses and variance:
            raise InputError(
                "The variance output is taken about the uniform mean, so it cannot go with --fusion."
            )
        if self.rolling and (self.fuses or self.depth_average == "logits"):
            raise InputError(
                "--rolling averages finished maps, so it needs the uniform mean and --depth-average depth."
            )
        if self.rolling and self.ks == [1]:
            raise InputError("--rolling needs a K above 1.")

    def _check_frame(self) -> None:
        if self.frame_size and len(self.sizes) > 1:
            raise InputError("--frame goes with one --size, since the frame cannot choose between several.")
        for size in [self.frame_size] if self.frame_size else self.sizes:
            self.form.shape(size)  # refuses an odd side where chroma is shared
        if self.rolling and (self.frame_size or self.form != RGB):
            raise InputError(
                "--rolling averages on the host, so it cannot go with --frame or a camera's --input. "
                "Export without them, and give the stream your frames with pixels=."
            )

    def _check_others(self) -> None:
        if self.max_batch is not None and self.batch != 1:
            raise InputError("Give either --batch, for exactly that many images, or --max-batch, not both.")
        if self.gpu is not None and not self.engines:
            raise InputError("--gpu names what to build engines for, so it cannot go with --no-engines.")
        if self.store_images and self.images is None:
            raise InputError("--store-images keeps some of the --images in the bundle, and none were given.")
        if self.class_names is not None and self.task not in (None, "segmentation"):
            raise InputError(f"Class names are for segmentation, and the task is {self.task}.")
        if self.head is not None and self.task == "descriptors":
            raise InputError("--task descriptors is for a backbone alone, so it cannot go with --head.")
        if not (isinstance(self.backbone, nn.Module) or split_function(self.backbone)):
            if self.mean is not None or self.std is not None:
                raise InputError(
                    "mean and std go with a loaded model; a checkpoint's come from its own files. "
                    "To replace those, add :mean=R,G,B:std=R,G,B to its name."
                )
            self._check_describes_no_module()

    def _check_describes_no_module(self) -> None:
        if self.task not in (None, "descriptors") or self.class_names is not None:
            raise InputError(
                "A task and class names describe an nn.Module of your own; a backbone's are its head's."
            )
        if (self.mean is None) != (self.std is None):
            raise InputError("Give both mean and std, or neither.")

    def check_source(self, source: Repository | nn.Module) -> None:
        """`source` is what the backbone's name has led to."""
        for_depth = self.depth_range is not None or self.depth_average is not None
        if is_whole_model(source):
            given = {"--head": self.head, "--refine": self.refine, "--fusion": self.fuses}
            given["--depth-average logits"] = self.depth_average == "logits"
            if flags := [flag for flag, value in given.items() if value]:
                raise InputError(
                    f"{flags[0]} needs a known backbone, and this is a whole model with its own head."
                )
        elif for_depth and self.head is None:
            raise InputError("--depth-range and --depth-average need a depth head.")
        if not is_own_module(source):
            self._check_describes_no_module()
        elif for_depth:
            raise InputError(
                "An nn.Module is the whole model, and takes no --depth-range or --depth-average."
            )

    def patch_size_of(self, module: nn.Module) -> int:
        """For a module of the user's own."""
        if patch := self.patch_size or patch_size_in(module):
            return patch
        raise InputError("This module holds no known backbone, so give its patch_size (--patch-size).")

    def geometries(self, patch: int) -> list[Variant]:
        """One for each size and K, with the stride and outputs yet to be set."""
        listed = self.listed_phases
        if outside := [phase for phase in listed or () if not all(0 <= offset < patch for offset in phase)]:
            raise InputError(
                f"The phase {outside[0]} is outside the patch: offsets run from 0 to {patch - 1}."
            )
        return [
            Variant(
                listed or phase_set(k, patch),
                size,
                patch,
                batch=self.max_batch or self.batch,
                variable_batch=self.max_batch not in (None, 1),
                planar=self.input.lower() == FLOAT_NCHW,
                phase_chunk=self.phase_chunk,
                scale=self.scale,
                refine=self.refine,
                frame=self.frame_size,
                form=self.form,
            )
            for size in self.sizes
            for k in self.ks
        ]

    def variants(self, model: DenseModel, targets: Sequence[BuildTarget] = ()) -> list[Variant]:
        """Those of all the bundle's graphs, if they suit the model and the engines' builders."""
        self._check_model(model)
        task = model.info.task
        stride = self.output_stride or (4 if task == "descriptors" else 1)
        outputs = read_outputs(self.outputs, task)
        whole = [replace(v, stride=stride, outputs=outputs) for v in self.geometries(model.info.patch_size)]
        rolled = [variant for variant in whole if self.rolling and variant.k > 1]
        variants = whole + [replace(v.plain(), rolling_phase=index) for v in rolled for index in range(v.k)]
        for variant in variants:
            _check_tensor_sizes(model, variant, targets)
        return variants

    def _check_model(self, model: DenseModel) -> None:
        task, patch = model.info.task, model.info.patch_size
        if self.task not in (None, task):
            raise InputError(f"--task {self.task} is for a backbone alone, and this gives {task}.")
        if self.task is None and task == "descriptors" and model is not self.backbone:
            check_no_head_dropped(model)
        if self.patch_size not in (None, patch):
            raise InputError(f"This backbone's patch size is {patch}, not {self.patch_size}.")
        if (self.metres or self.depth_average) and task != "depth":
            raise InputError(f"--depth-range and --depth-average need a depth model, and this gives {task}.")
        if self.refine and task != "segmentation":
            raise InputError(
                f"--refine is for segmentation, and this model gives {task}, where it was "
                "no better than other uses of its time: see docs/accuracy.md. Use --k or --scale."
            )
        if self.refine and model.channels < 2:
            raise InputError(
                "--refine looks where the logits of classes compete, and this head has one logit."
            )
        if read_precision(self.precision).quantized and isinstance(model, WrappedModule):
            raise InputError(
                f"--precision {self.precision} quantizes the blocks of a known backbone, and this model is "
                "traced whole. Use --precision fp16."
            )


def _check_tensor_sizes(model: DenseModel, variant: Variant, targets: Sequence[BuildTarget]) -> None:
    framing = variant.framing
    # A frame's labels are drawn from the logits at the ViT's size.
    held = [] if framing.image == framing.graph else [variant.output_size]
    held += [] if variant.outputs == ("labels",) else [framing.grid]
    values = variant.batch * model.channels * max(map(math.prod, held), default=0)
    if values > MAX_DENSE_VALUES:
        can_drop = model.info.task == "segmentation" and variant.outputs != ("labels",)
        labels = "--outputs labels, " if can_drop else ""
        raise InputError(
            f"The dense map of {variant.name} takes {4 * values / 2**30:.1f} GiB; the limit is 2 GiB. "
            f"Use {labels}a larger --output-stride, or a smaller --size or --batch."
        )
    if isinstance(model, HeadedBackbone) and model.head.decodes:
        cells = variant.batch * variant.k * math.prod(model.map_size(variant.canvas))
        if cells * model.channels > MAX_DENSE_VALUES:
            raise InputError(
                f"The decoder's logits for {variant.name} take {4 * cells * model.channels / 2**30:.1f} GiB; "
                "the limit is 2 GiB. Use a smaller --k, --size or --batch, or fit with --kind linear."
            )
    if variant.batch * math.prod(variant.form.shape(framing.image)) >= MAX_ELEMENTS:
        raise InputError(
            f"{variant.batch} frames of {format_size(framing.image)} pass 2^31 bytes, which TensorRT cannot "
            "take. Use a smaller batch."
        )
    scores = variant.batch * model.attention_scores(variant)
    if scores >= MAX_ELEMENTS:
        if any(has_element_limit(target.builder, target.version) for target in targets):
            raise InputError(describe_excess(variant.name, scores))
        logger.warning("%s", describe_excess(variant.name, scores))
