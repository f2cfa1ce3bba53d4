"""Count a plan's kernels from the list that TensorRT-RTX logs as it builds, which needs no GPU."""

import re
from collections.abc import Sequence

from phasebake.runtime.bundle.manifest import Record

_KERNEL = re.compile(r"^Name: (\S+), LayerType: (?!NoOp|signal|wait|shape_call)", re.MULTILINE)
# A generated kernel is named for its operators, four letters of each.
_ONLY_COPIES = re.compile(r"__myl_(Cast|Move|Tran|Resh|Slic|Conc|Repl)+_")


class KernelCounts(Record):
    kernels: int
    fused_attention: int
    copies: int
    """Kernels that only cast or move a tensor."""


def count_kernels(log: Sequence[str]) -> KernelCounts | None:
    """None where the builder logs no such list."""
    lists = [message for message in log if message.startswith("Layers:")]
    names = _KERNEL.findall(lists[-1]) if lists else []
    if not names:
        return None
    return KernelCounts(
        kernels=len(names),
        fused_attention=sum(name.startswith("_gemm_mha") for name in names),
        copies=sum(bool(_ONLY_COPIES.match(name)) for name in names),
    )
