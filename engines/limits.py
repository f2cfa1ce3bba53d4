"""TensorRT's limit on the size of a tensor."""

from phasebake.runtime.machine.installation import version_tuple
from phasebake.runtime.machine.libraries import BUILDERS

MAX_ELEMENTS = 1 << 31


def has_element_limit(builder: str, version: str) -> bool:
    return version_tuple(version) < BUILDERS[builder].element_limit_before


def describe_excess(graph: str, elements: int) -> str:
    return (
        f"{graph} holds a tensor of {elements:.1e} elements, and TensorRT before 10.11 (JetPack 6 has 10.3) "
        "builds none past 2^31. For those versions, export with --phase-chunk 1, "
        "or a smaller --size or --batch."
    )
