"""A bundle with single-phase graphs, and a still scene of its size."""

from phasebake.exporter import export
from tests.support.models import tiny

SCENE = tiny.photo((84, 168))


def make_rolling_bundle(made_once, backbone, head):
    options = {"size": "84x168", "precision": "fp32", "rolling": True, "engines": False}
    return made_once("rolling", lambda folder: export(backbone, head=head, out=folder / "b", **options)) / "b"
