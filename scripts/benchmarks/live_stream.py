"""Run `phasebake predict` on a loopback camera that is faster than the model, and restart the camera midway.

The delay is from when the camera showed a frame to when its result was written, so it counts any frames that
wait in a socket. Linux only.
"""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from tests.support.cameras import Camera

FRAMES, RATE, SIZE, OUTAGE_SECONDS = 1000, 100, (240, 320), 2
# For each frame it prints the frame's number, the time at which it was written, and the memory in use.
WATCHED_COMMAND = """
import psutil, time
from phasebake.cli.app import main
from phasebake.predict.pipeline import PredictionPipeline
from tests.support.cameras import number_in
paint, process = PredictionPipeline._products, psutil.Process()
def watched(pipeline, painter, picture, result):
    products = paint(pipeline, painter, picture, result)
    print(number_in(picture.pixels), time.monotonic(), process.memory_info().rss, flush=True)
    return products
PredictionPipeline._products = watched
main()
"""


class Written(NamedTuple):
    delay_ms: float
    memory: int


def run_stream(bundle: Path, scheme: str, out: Path) -> list[Written]:
    camera, written = Camera(scheme, SIZE, RATE), []
    command = [sys.executable, "-c", WATCHED_COMMAND, "predict", bundle, camera.url, "--out", out]
    environment = {name: value for name, value in os.environ.items() if name != "http_proxy"}
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        [*command, "--backend=ort-cpu"], stdout=subprocess.PIPE, text=True, cwd=root, env=environment
    ) as child:
        assert child.stdout
        for line in child.stdout:
            if "written" in line:
                print(f"{scheme}: {line}", end="")
                continue
            number, time, memory = line.split()
            written.append(Written(1e3 * (float(time) - camera.time_of(int(number))), int(memory)))
            if len(written) == FRAMES // 2:
                camera.stop()
                threading.Timer(OUTAGE_SECONDS, camera.start).start()
            elif len(written) == FRAMES:
                child.send_signal(signal.SIGINT)
    camera.stop()
    if child.returncode:
        sys.exit(f"predict exited with {child.returncode}.")
    return written[:FRAMES]
