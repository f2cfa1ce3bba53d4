"""These tests need the server that tests/triton_server/run installs, so only that script collects them."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import tritonclient.grpc as triton
from google.protobuf import text_format
from tritonclient.utils import InferenceServerException

from tests.engines.serving.test_triton import read_config

INSTALLED = os.environ.get("PHASEBAKE_TRITON")
collect_ignore_glob = [] if INSTALLED else ["test_*.py"]


def use_python_backend(model):
    """All that concerns shapes, batching, instances and warming up stays as it was written."""
    config = read_config(model)
    config.backend = "python"
    for field in ("platform", "default_model_filename", "optimization"):
        config.ClearField(field)
    (model / "config.pbtxt").write_text(text_format.MessageToString(config))
    shutil.copy(Path(__file__).with_name("stand_in.py"), model / "1/model.py")


def start(repository):
    (root,) = Path(INSTALLED).glob("lib/*/site-packages/pytriton/tritonserver")
    stub = root / "python_backend_stubs/{}.{}/triton_python_backend_stub".format(*sys.version_info)
    shutil.copy(stub, root / "backends/python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [root / "bin/tritonserver", f"--model-repository={repository}", "--log-info=false"]
    command += [f"--backend-directory={root / 'backends'}", "--allow-http=false", "--allow-metrics=false"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    paths = {
        "PATH": f"{INSTALLED}/bin:{os.environ['PATH']}",  # how the backend finds its packages
        "LD_LIBRARY_PATH": f"{root}/../../nvidia_pytriton.libs:{sysconfig.get_config_var('LIBDIR')}",
    }
    return subprocess.Popen(command, env=os.environ | paths), f"127.0.0.1:{port}"


@pytest.fixture
def serve(cli, tmp_path):
    def url_for(bundle, *options):
        written = cli("triton", bundle, "--out", tmp_path / "models", "--backend", "ort-cpu", *options)
        assert written.status == 0, written.err
        for model in (tmp_path / "models").iterdir():
            use_python_backend(model)
        server, url = start(tmp_path / "models")
        stack.enter_context(server)
        stack.callback(server.terminate)
        deadline = time.monotonic() + 120
        while server.poll() is None and time.monotonic() < deadline:
            with triton.InferenceServerClient(url) as client, suppress(InferenceServerException):
                if client.is_server_ready():
                    return url
            time.sleep(0.2)
        pytest.fail("Triton did not start.")

    with ExitStack() as stack:
        yield url_for
