"""The schema of `manifest.json`. docs/reference/formats.md describes each field."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator

from ..base.pixels import FLOAT_NCHW, RGB, UINT8_NHWC, PixelForm
from ..base.sizes import Size, format_size
from ..errors import InputError, spell_choices
from .precisions import PRECISIONS, Precision

MANIFEST_NAME = "manifest.json"
FORMAT = "phasebake-bundle"
FORMAT_VERSION = 4
"""The newest that is read. A bundle is written in the oldest format that holds it."""
FORMAT_WITH_GRAPH_OPTIONS = 2
"""The first whose graphs can have `scale`, `refine`, `variable_batch` or a planar input."""
FORMAT_WITH_BIT_DEPTH = 3
FORMAT_WITH_FRAMES = 4
"""The first whose graphs can have a `frame`, or other `pixels` than RGB."""

Task = Literal["segmentation", "depth", "descriptors", "dense"]
LibraryName = Literal["transformers", "timm", "torch"]
DepthAverage = Literal["depth", "logits"]
Target = Literal["portable", "ort"]
Phase = tuple[int, int]
"""(dx, dy)"""
_Byte = Annotated[int, Field(ge=0, le=255)]
Colour = tuple[_Byte, _Byte, _Byte]
BitDepth = Annotated[int, Field(ge=8, le=16)]
"""How many bits the user's 16-bit images use."""


def _known_precision(name: str) -> str:
    if name not in PRECISIONS:
        raise ValueError(f"{name!r} is not {spell_choices(PRECISIONS)}")
    return name


PrecisionName = Annotated[str, AfterValidator(_known_precision)]


def check_bit_depth(bits: int | None) -> int | None:
    if bits is not None and not (isinstance(bits, int) and 8 <= bits <= 16):
        raise InputError(f"--bit-depth is how many bits your 16-bit images use, from 8 to 16; got {bits!r}.")
    return bits


def class_count(logits: int) -> int:
    """One logit means two classes: label 1 where it is positive."""
    return max(2, logits)


def method_name(k: int, scale: float, refine: float | None) -> str:
    return f"K={k}" + (f" refine {refine:g}" if refine else "") + (f" scale {scale:g}" if scale != 1 else "")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class FileEntry(Record):
    sha256: str
    bytes: int


class TensorSpec(Record):
    name: str
    dtype: Literal["uint8", "int32", "float32"]
    shape: tuple[PositiveInt, ...]
    layout: str

    def shape_for(self, images: int) -> tuple[int, ...]:
        return images, *self.shape[1:]


class Source(Record):
    """Where the weights came from. `location` is a hub id, a file's or folder's name, or a module's class."""

    origin: Literal["hub", "folder", "module"]
    location: str
    library: LibraryName
    revision: str | None = None
    licence: str | None = None
    weights_sha256: str


class Depth(Record):
    """`unit` is "relative" where values have no scale; `inverse` where larger means nearer."""

    unit: Literal["metres", "relative"]
    range: tuple[float, float] | None = None
    inverse: bool = False
    average: DepthAverage = "depth"


class NamedVoid(Record):
    label: int
    name: str
    colour: Colour | None = None


class Labelling(Record):
    """How the labels that a head was fitted on were written, so that it is said once."""

    colours: tuple[Colour | None, ...] = ()
    """For each class."""
    by_colour: bool = False
    """The colours are a class file's, and masks are read by them. Otherwise they are only drawn."""
    void_label: int | None = None
    """As `--ignore-index` gave it."""
    named_voids: tuple[NamedVoid, ...] = ()
    """The other labels of the class file that were void."""
    yolo_names: tuple[str, ...] = ()
    """By their numbers in YOLO's files."""


class ModelInfo(Record):
    source: Source
    task: Task
    patch_size: PositiveInt
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    class_names: tuple[str, ...] | None = None
    labelling: Labelling | None = None
    bit_depth: BitDepth | None = None
    depth: Depth | None = None

    @property
    def class_colours(self) -> tuple[Colour | None, ...]:
        return self.labelling.colours if self.labelling else ()

    @field_validator("class_names")
    @classmethod
    def _name_both_sides(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """A model with one logit names only what a positive logit means."""
        return ("background", *names) if names and len(names) == 1 else names


class PlanChange(Record):
    """One departure from plain arithmetic in `precision`."""

    precision: PrecisionName
    where: str
    change: str
    reason: str


class Graph(Record):
    path: str
    weights: tuple[str, ...]
    reference_input: str
    reference: str
    k: PositiveInt
    phases: tuple[Phase, ...]
    fusion: str = "uniform"
    scale: PositiveFloat = 1.0
    refine: PositiveFloat | None = None
    rolling_phase: int | None = None
    """Set on a graph that runs only that one of K's phases, on K's canvas."""
    size: Size
    frame: tuple[PositiveInt, PositiveInt] | None = None
    """It takes frames of this size, fits them to `size` itself, and gives maps on the frame's grid."""
    pixels: str = RGB.name
    yuv: str | None = None
    canvas: Size
    batch: PositiveInt
    variable_batch: bool = False
    """It takes any number of images up to `batch`. The tensors' shapes are those of a full batch."""
    phase_chunk: int | None = None
    precision: PrecisionName
    target: Target
    input: TensorSpec
    outputs: Annotated[tuple[TensorSpec, ...], Field(min_length=1)]
    largest_tensor: int
    """Elements in the largest tensor, intermediates included."""
    attention_blocks: int

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    @property
    def planar(self) -> bool:
        return self.input.layout == "NCHW"

    @property
    def input_form(self) -> str:
        """As `--input` names it."""
        return FLOAT_NCHW if self.planar else UINT8_NHWC if self.form == RGB else self.pixels

    @property
    def form(self) -> PixelForm:
        """Of the images that a session takes. It makes planar floats of them itself."""
        return PixelForm(self.pixels, self.yuv)

    @property
    def input_text(self) -> str:
        frames = f" frames of {format_size(self.frame)}" if self.frame else ""
        return f"{self.input_form if self.form == RGB else self.form}{frames}"

    @property
    def is_framed(self) -> bool:
        """It scales its input, converts its colours, or both."""
        return bool(self.frame) or self.form != RGB

    @property
    def input_size(self) -> Size:
        return self.frame or self.size

    @property
    def batch_sizes(self) -> range:
        return range(1 if self.variable_batch else self.batch, self.batch + 1)

    @property
    def batch_text(self) -> str:
        return f"1 to {self.batch}" if self.variable_batch else str(self.batch)

    @property
    def images_shape(self) -> tuple[int, ...]:
        """Of a full batch as a session takes it."""
        return self.batch, *self.form.shape(self.input_size)

    def batch_axes(self, shape: tuple[int, ...], size: Size) -> tuple[int, ...] | None:
        """What comes before one image of that size in an input's shape, or None if it does not end in one."""
        own = (3, *size) if self.planar else self.form.shape(size)
        ends = [own, size] if self.pixels == "grey" else [own]
        return next((shape[: -len(end)] for end in ends if shape[-len(end) :] == end), None)

    @property
    def channels(self) -> int | None:
        """Of the dense output, if there is one."""
        return next((output.shape[1] for output in self.outputs if output.name == "dense"), None)

    @property
    def floats(self) -> Precision:
        return PRECISIONS[self.precision].floats(self.target)

    @property
    def label(self) -> str:
        rolling = "" if self.rolling_phase is None else f" phase {self.rolling_phase}"
        method = method_name(self.k, self.scale, self.refine)
        return f"{method}{rolling} {format_size(self.size)} {self.precision} {self.target}"


class Manifest(Record):
    format: Literal["phasebake-bundle"] = FORMAT
    format_version: Literal[1, 2, 3, 4] = 1
    model: ModelInfo
    channel_order: Literal["RGB"] = "RGB"
    output_stride: PositiveInt
    precision: PrecisionName
    """The precision asked for at export. FP32 graphs for CPUs are always there too."""
    head: str | None = None
    fusion: str | None = None
    graphs: Annotated[tuple[Graph, ...], Field(min_length=1)]
    precision_plan: tuple[PlanChange, ...] = ()
    reference_precision: Literal["fp32", "fp64"] = "fp32"
    beyond_fp32: bool = False
    """Logits stay too large for FP32 after every exact rewrite, so the references have a gate floor."""
    unchecked: tuple[str, ...] = ()
    """The paths of graphs that the export had too little memory to check."""
    seal: str | None = None
    """A digest of the fields that give the outputs their meaning."""
    versions: dict[str, str]
    files: dict[str, FileEntry]
