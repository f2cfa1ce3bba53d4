"""How much memory a piece of work adds, at its peak."""

import ctypes
import gc
import platform
import threading
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from phasebake.runtime.machine.cuda import cuda_call, on_device

SAMPLE_SECONDS = 0.002


@dataclass
class Peak:
    host_mb: float = 0.0
    gpu_mb: float | None = None


@contextmanager
def added_memory(gpu: int | None) -> Generator[Peak]:
    """GPU memory is read at the end: the libraries keep what they take, so that is their peak."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # else the work reuses freed pages, and seems to need none
    process, peak, done = psutil.Process(), Peak(), threading.Event()
    host_before = process.memory_info().rss
    free_before = None if gpu is None else _free_on(gpu)

    def sample() -> None:
        peak.host_mb = max(peak.host_mb, (process.memory_info().rss - host_before) / 1e6)

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
    sample()
    if gpu is not None and free_before is not None:
        peak.gpu_mb = max(0.0, (free_before - _free_on(gpu)) / 1e6)


def _free_on(gpu: int) -> int:
    with on_device(gpu):
        return cuda_call("cudaMemGetInfo")
