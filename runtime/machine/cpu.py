"""This machine's CPU, as far as speed and arithmetic depend on it."""

import os
import platform
from pathlib import Path

# Under Linux's names, for x86 and then for Arm.
_TELLING_FLAGS = (
    *("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_int8"),
    *("asimddp", "i8mm", "bf16", "sve"),
)
_INT8_FLAGS = ("avx_vnni", "avx512_vnni", "amx_int8", "asimddp")
# OpenVINO, and the oneDNN in it, leave out the instructions past these.
_LIMITS = ("OV_CPU_MAX_ISA", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")


def cpu_name() -> str:
    return _cpuinfo().get("model name") or platform.processor() or platform.machine()


def instruction_sets() -> str | None:
    """None where the system does not list them."""
    fields = _cpuinfo()
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    limits = (f"{name}={os.environ[name]}" for name in _LIMITS if name in os.environ)
    return " ".join([*(flag for flag in _TELLING_FLAGS if flag in flags), *limits]) or None


def has_int8_products() -> bool | None:
    """Whether it multiplies and adds bytes in one instruction. None where the system does not say."""
    listed = instruction_sets()
    return None if listed is None else any(flag in listed.split() for flag in _INT8_FLAGS)


def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().partition("\n\n")[0] if path.exists() else ""
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}
