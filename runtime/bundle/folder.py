"""Open a bundle, check its files, and find a graph in it."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from ..base.files import StrPath, digest_of, file_sha256
from ..base.sizes import Size, SizeLike, format_size, parse_size
from ..errors import BundleError, InputError, spell_choices
from .consistency import contradiction_in
from .manifest import FORMAT, FORMAT_VERSION, MANIFEST_NAME, Graph, Manifest, Target, check_bit_depth
from .precisions import FP32

DEFAULT_K = 4
SUPPORTED_K = (1, 2, 4, 8, 16)
_REMEDY = "Copy the bundle again, or export it again."


class Bundle:
    """Opening checks that every file is there at its full length; `file` checks content on first use."""

    def __init__(self, root: StrPath, backbone: Any = None, bit_depth: int | None = None) -> None:
        self.backbone = backbone
        """What stands for the recorded source, wherever the PyTorch model is run again."""
        self.root = Path(root).expanduser().resolve()
        self.manifest = read_manifest(self.root)
        self.bit_depth = check_bit_depth(bit_depth) or self.manifest.model.bit_depth
        self.ks = sorted({graph.k for graph in self.manifest.graphs})
        self.default_k = DEFAULT_K if DEFAULT_K in self.ks else self.ks[-1]
        self.sizes = list(dict.fromkeys(graph.size for graph in self.manifest.graphs))
        self._verified: dict[str, tuple[int, int]] = {}
        names = [*self.manifest.files, *filter(None, (self.manifest.head, self.manifest.fusion))]
        for graph in self.manifest.graphs:
            names += [graph.path, *graph.weights, graph.reference_input, graph.reference]
        for name in dict.fromkeys(names):
            self._check_present(name)

    def __fspath__(self) -> str:
        return str(self.root)

    def file(self, name: str) -> Path:
        """The path of a file whose SHA-256 matches the manifest."""
        path = self.root / name
        try:
            status = path.stat()
            # A later export puts other files under the same names.
            if self._verified.get(name) == (identity := (status.st_ino, status.st_mtime_ns)):
                return path
            if file_sha256(path) == self.manifest.files[name].sha256:
                self._verified[name] = identity
                return path
            fault = f"{path} is damaged: its SHA-256 is not the manifest's."
        except FileNotFoundError:
            fault = f"The bundle is incomplete: {path} is missing."
        if read_manifest(self.root) != self.manifest:
            raise BundleError(f"{self.root} has been exported again since it was opened. Load it again.")
        raise BundleError(f"{fault} {_REMEDY}")

    def verify(self) -> None:
        for name in self.manifest.files:
            self.file(name)

    def graph_file(self, graph: Graph) -> Path:
        for name in graph.weights:
            self.file(name)
        return self.file(graph.path)

    def graph_digest(self, graph: Graph) -> str:
        """Identifies a graph together with its weights."""
        return digest_of(*(self.manifest.files[name].sha256 for name in (graph.path, *graph.weights)))

    def k_and_size(self, k: int | None, size: SizeLike | None) -> tuple[int, Size]:
        """Those asked for, or else the default K and the first size."""
        return self.default_k if k is None else k, self.sizes[0] if size is None else parse_size(size)

    def find_graph(
        self, k: int, size: Size, precision: str, target: Target, rolling_phase: int | None = None
    ) -> Graph:
        """ONNX Runtime also runs portable graphs, so one stands in where there is no `ort` graph."""
        if k not in self.ks:
            held = ", ".join(map(str, self.ks))
            advice = f"Export with --k {k} to get it."
            if k not in SUPPORTED_K:
                advice = f"An export's --k is {spell_choices(map(str, SUPPORTED_K))}."
            raise InputError(f"The bundle has no K={k}; it has K = {held}. {advice}")
        if size not in self.sizes:
            held = ", ".join(map(format_size, self.sizes))
            raise InputError(f"The bundle has no size {format_size(size)}; it has {held}.")
        graphs = [
            g for g in self.manifest.graphs if (g.k, g.size, g.rolling_phase) == (k, size, rolling_phase)
        ]
        if not graphs:
            raise InputError(f"The bundle has no single-phase graphs for K={k}. Export with --rolling.")
        usable = [graph for graph in graphs if graph.target in (target, "portable")]
        matches = [graph for graph in usable if graph.precision == precision]
        if not matches:
            held = ", ".join(sorted({graph.precision for graph in usable}))
            raise InputError(f"The bundle has no {precision} graph for this backend; it has {held}.")
        return min(matches, key=lambda graph: graph.target != target)

    def exact_graph(self, k: int, size: Size) -> Graph:
        """The FP32 graph for CPUs, which every K and size has."""
        return self.find_graph(k, size, FP32.name, "ort")

    def _check_present(self, name: str) -> None:
        path = self.root / name
        if "\0" in name or PurePosixPath(name).is_absolute() or not path.resolve().is_relative_to(self.root):
            raise BundleError(f"The manifest names {name!r}, which is outside the bundle {self.root}.")
        entry = self.manifest.files.get(name)
        if entry is None:
            raise BundleError(f"The manifest is damaged: it has no checksum for {name}. {_REMEDY}")
        if not path.is_file():
            raise BundleError(f"The bundle is incomplete: {path} is missing. {_REMEDY}")
        if (length := path.stat().st_size) != entry.bytes:
            raise BundleError(f"{path} is damaged: it has {length} bytes, not {entry.bytes}. {_REMEDY}")


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST_NAME
    if not path.is_file():
        cause = f"it has no {MANIFEST_NAME}" if root.is_dir() else "there is no such folder"
        raise BundleError(f"{root} is not a bundle: {cause}. Give the folder that `phasebake export` wrote.")
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise BundleError(f"{path} is damaged: {error}. {_REMEDY}") from error
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise BundleError(f"{path} is not a phasebake manifest.")
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BundleError(
            f"{root} is a newer bundle (format {version}); this phasebake reads up to format "
            f"{FORMAT_VERSION}. Upgrade phasebake."
        )
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BundleError(f"{path} is damaged: {where}: {first['msg']}. {_REMEDY}") from error
    if contradiction := contradiction_in(manifest):
        raise BundleError(f"{path} is damaged: {contradiction}. {_REMEDY}")
    return manifest
