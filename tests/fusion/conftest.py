import numpy as np
import pytest
import torch
from PIL import Image

from phasebake.exporter.model.heads.depth import DepthHead
from phasebake.exporter.vit.layers import Taps
from scripts.benchmarks.synthetic import tiny
from tests.fusion.cases import SIZE


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tensors this small only wait on a second thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def depth_head(tmp_path_factory):
    """As Meta's: two taps that are not normed, each with its class token, upsampled four times."""
    weight = torch.randn(8, 4 * tiny.WIDTH, generator=torch.Generator().manual_seed(2)) / 8
    taps = Taps((0, 1), normed=False)
    head = DepthHead(weight, torch.zeros(8), None, taps, (0.5, 10.0), class_token=True, upsample=4)
    path = tmp_path_factory.mktemp("depth") / "head.safetensors"
    path.write_bytes(head.to_bytes())
    return path


@pytest.fixture(scope="session")
def heads(tiny_head, depth_head):
    return {"segmentation": tiny_head, "depth": depth_head, "descriptors": None}


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Four photos. Classes and depths both follow the brightness, and the top rows are void."""
    root = tmp_path_factory.mktemp("labelled")
    for name in ("chelsea", "coffee", "astronaut", "rocket"):
        photo = tiny.photo(SIZE, name)
        brightness = photo.mean(axis=-1)
        classes, millimetres = (brightness // 52).astype(np.uint8), (1000 + 20 * brightness).astype(np.uint16)
        classes[:3], millimetres[:3] = 255, 0
        for folder, pixels in {"images": photo, "segmentation": classes, "depth": millimetres}.items():
            (root / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(root / folder / f"{name}.png")
    return root
