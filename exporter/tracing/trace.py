"""Trace baked models to ONNX."""

import gc
import traceback
from collections.abc import Generator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn

from phasebake.runtime.errors import InputError

from ..method.variant import Variant
from ..quiet import quiet_libraries
from ..vit.layers import OWN_DOMAIN
from .repeats import Repeats
from .variable_batch import FIXES_ITS_BATCH, measure_after_cast, simplify_batch, split_evenly

INPUT_NAME = "image"
# TensorRT 10.3 takes up to opset 20. At 18, GELU is the Erf pattern that every runtime fuses.
OPSET = 18
IR_VERSION = 9
_CONTROL_FLOW = ("If", "Loop", "Scan")


class _SideBySide(nn.ModuleList):
    def forward(self, image: Tensor) -> list[Tensor]:
        return [output for baked in self for output in baked(image)]


def trace(baked: Sequence[nn.Module], variant: Variant) -> list[ir.Model]:
    """A graph for each form of a variant. They are traced as one, since torch.onnx is slow to start."""
    joint, count = _trace_one(_SideBySide(baked).eval(), variant), len(variant.outputs)
    models = [joint, *(joint.clone() for _ in baked[1:])]  # a spare one would hold on to the weights
    for index, model in enumerate(models):
        model.graph.outputs[:] = model.graph.outputs[index * count : (index + 1) * count]
        ir.convenience.rename_values(model.graph.outputs, variant.outputs)
        passes.RemoveUnusedNodesPass()(model)
        if variant.variable_batch:
            measure_after_cast(model.graph)
    return models


@contextmanager
def _collector_paused() -> Generator[None]:
    """Tracing makes so many objects that Python would walk all of torch's, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def _trace_one(baked: nn.Module, variant: Variant) -> ir.Model:
    # torch takes a length of 1 for a constant.
    count = 2 if variant.variable_batch else variant.batch
    example = torch.zeros(count, *variant.form.shape(variant.framing.image), dtype=torch.uint8)
    if variant.planar:
        example = torch.zeros(count, 3, *variant.framing.image)
    repeats = Repeats(baked)
    try:
        # Before it raises, torch prints all that it has traced.
        with quiet_libraries(), redirect_stderr(StringIO()), torch.no_grad(), repeats.marked():
            program = torch.onnx.export(
                baked,
                (example,),
                input_names=[INPUT_NAME],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},) if variant.variable_batch else None,
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            model = program.model
            repeats.expand(model.graph)
            _tidy(model, variant.variable_batch)
    except torch.onnx.OnnxExporterError as error:
        if variant.variable_batch:
            _trace_one(baked, replace(variant, batch=count, variable_batch=False))  # raises any other fault
            raise InputError(FIXES_ITS_BATCH) from error
        cause = str(error.__cause__ or error).strip().split("\n")[0]
        raise InputError(f"torch.onnx cannot trace this model: {cause}{_line_at_fault(error)}") from error
    for node in model.graph:
        if node.op_type in _CONTROL_FLOW or node.domain not in ("", OWN_DOMAIN):
            raise InputError(
                f"The model traces to the operator {node.op_type}. A portable graph has standard operators "
                "and no control flow: remove what depends on the data."
            )
    model.ir_version = IR_VERSION
    return model


def _line_at_fault(error: BaseException) -> str:
    """The innermost line that is the model's own."""
    others = (Path(torch.__file__).parent, Path(__file__).parents[1])
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    own = [f for f in frames if f.line and not any(Path(f.filename).is_relative_to(p) for p in others)]
    return f"\nAt {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}" if own else ""


def _tidy(model: ir.Model, variable_batch: bool) -> None:
    passes.InlinePass()(model)
    if variable_batch:
        split_evenly(model.graph)
    # Only the batch can vary, so all but the large constants fold. Those stay shared between graphs.
    optimizer.fold_constants(model, onnx_shape_inference=True)
    if variable_batch:
        simplify_batch(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.IdentityEliminationPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    # The metadata holds stack traces, with the paths of the machine that exported.
    passes.ClearMetadataAndDocStringPass()(model)
    outputs = (value for node in model.graph for value in node.outputs)
    for value in (*model.graph.inputs, *model.graph.initializers.values(), *outputs):
        value.metadata_props.clear()
