import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from PIL import Image

from phasebake.runtime import Predictor
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.images.frames import Frame
from tests.engines.serving.test_triton import ROOT
from tests.support.models import tiny

PHOTOS, REQUESTS = tiny.photos((60, 90), 8), 50


def own_labels(bundle):
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        return [predictor(photo).labels for photo in PHOTOS]


def runs_by_batch_size(url):
    with triton.InferenceServerClient(url) as client:
        (model,) = client.get_inference_statistics("bundle_k4").model_stats
    return Counter({size.batch_size: size.compute_infer.count for size in model.batch_stats})


@pytest.mark.parametrize("instances", [1, 2])
def test_eight_clients_share_batches_and_each_gets_its_own_labels(serve, any_batch_bundle, instances):
    def ask(photo):
        request = triton.InferInput("image", [1, *photo.shape], "UINT8").set_data_from_numpy(photo[None])
        with triton.InferenceServerClient(url) as client:
            return [client.infer("bundle_k4", [request]).as_numpy("labels")[0] for _ in range(REQUESTS)]

    url, expected = serve(any_batch_bundle, "--instances", instances), own_labels(any_batch_bundle)
    assert len({labels.tobytes() for labels in expected}) == len(PHOTOS)
    warm_ups = runs_by_batch_size(url)
    assert set(warm_ups) == {1, 8}
    with ThreadPoolExecutor(len(PHOTOS)) as clients:
        for replies, labels in zip(clients.map(ask, PHOTOS), expected, strict=True):
            np.testing.assert_array_equal(replies, [labels] * REQUESTS)
    runs = dict(runs_by_batch_size(url) - warm_ups)
    print(f"{len(PHOTOS) * REQUESTS} requests in {sum(runs.values())} runs; by batch size: {runs}")
    assert sum(size * count for size, count in runs.items()) == len(PHOTOS) * REQUESTS
    assert max(runs) > 2


@pytest.mark.parametrize("exported", ["segmentation_bundle", "any_batch_bundle"])
def test_the_example_client(serve, request, exported, tmp_path):
    bundle, photo, out = request.getfixturevalue(exported), tmp_path / "photo.png", tmp_path / "labels.png"
    Image.fromarray(PHOTOS[0]).save(photo)
    client = ROOT / "examples/triton_client.py"
    subprocess.run([sys.executable, client, serve(bundle), "bundle_k4", photo, out], check=True)
    np.testing.assert_array_equal(np.asarray(Image.open(out)), own_labels(bundle)[0])


def test_the_example_client_sends_a_raw_frame(serve, frame_bundle, tmp_path):
    form, raw, out = PixelForm("nv12", "bt709"), tmp_path / "frame.nv12", tmp_path / "labels.png"
    frame = Frame.encode(tiny.photo((126, 224)), form)
    frame.packed(form).tofile(raw)
    command = [sys.executable, ROOT / "examples/triton_client.py", serve(frame_bundle), "bundle_k4"]
    subprocess.run([*command, raw, out], check=True)
    with Predictor.load(frame_bundle, backend="ort-cpu") as predictor:
        np.testing.assert_array_equal(np.asarray(Image.open(out)), predictor(frame).labels)
    assert "one raw NV12 frame" in subprocess.run([*command, out, out], capture_output=True, text=True).stderr
