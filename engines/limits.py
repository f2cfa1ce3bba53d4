"""TensorRT's limit on the size of a tensor."""

from ..runtime.gpu.devices import version_tuple

MAX_ELEMENTS = 1 << 31
# NvInfer.h states the limit up to 10.10.
FIRST_WITHOUT_LIMIT = (10, 11)


def has_element_limit(builder: str, version: str) -> bool:
    return builder == "tensorrt" and version_tuple(version) < FIRST_WITHOUT_LIMIT


def describe_excess(graph: str, elements: int) -> str:
    return (
        f"{graph} holds a tensor of {elements:.1e} elements, and TensorRT before 10.11 (JetPack 6 has 10.3) "
        "builds none past 2^31. For those versions, export with --phase-chunk 1, "
        "or a smaller --size or --batch."
    )
