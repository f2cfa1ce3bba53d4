"""What this machine would run a bundle on, and the precisions that may be fastest there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from phasebake.common.lists import split_list
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.exporter.option_values import read_precision
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import named_backend
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32, INT8
from phasebake.runtime.errors import BackendUnavailable, InputError
from phasebake.runtime.machine.cpu import has_int8_products
from phasebake.runtime.machine.gpus import has_gpu
from phasebake.runtime.selection import Selection, select_session


@dataclass(frozen=True)
class Machine:
    backend: str
    placement: Placement
    on_gpu: bool

    @classmethod
    def of(cls, backend: str, placement: Placement) -> "Machine":
        """A backend that cannot be had is refused now, and not once a head has been fitted."""
        if not (named := named_backend(backend)):
            return cls(backend, placement, not placement.cpu and has_gpu())
        if reason := named.ruled_out_by(placement) or named.why_absent(placement):
            raise BackendUnavailable(f"The {backend} backend cannot be used: {reason}")
        return cls(backend, placement, named.on_gpu)

    def precisions(self, given: str | Sequence[str] | None) -> tuple[list[str], dict[str, str]]:
        """Those to export in, the finest first; and why any other is not worth an export."""
        if given is not None:
            if not (named := {read_precision(name) for name in split_list(given)}):
                raise InputError("--precision takes names between commas, such as fp32,int8.")
            return [one.name for one in sorted(named, key=lambda one: one.l2_gate)], {}
        if not self.on_gpu and has_int8_products() is False:
            return [FP32.name], {INT8.name: "this CPU has no instructions that make it faster."}
        return [(FP16 if self.on_gpu else FP32).name, INT8.name], {}

    def open(self, bundle: Bundle, backend: str, cache_dir: Path | None) -> Selection:
        """As `predict` would, once `build` has run."""
        named, placement = named_backend(backend), replace(self.placement, cache_dir=cache_dir)
        if self.on_gpu and (not named or named.runs_engines):
            try:
                targets = resolve_targets(precision=bundle.manifest.precision, device=placement.gpu or 0)
                build_engines(bundle, targets, cache_dir)
            except BackendUnavailable:
                if named:  # or else the selection says what it passed over
                    raise
        return select_session(bundle, bundle.default_k, bundle.sizes[0], backend, None, placement)
