"""Segment a video with a bundle that takes NV12, and write a video of the labels' colours.

phasebake export --backbone dinov2 --head head.safetensors --frame 1080x1920 --input nv12 --yuv bt709 \
    --outputs labels --out my_bundle
python examples/nv12_video.py my_bundle clip.mp4 labels.mp4

Give the export the clip's own size, and the matrix and range that `ffprobe clip.mp4` shows.
"""

import sys

import av
import numpy as np

from phasebake.runtime import Predictor

bundle, clip, out = sys.argv[1:]
colours = np.random.default_rng(0).integers(256, size=(256, 3), dtype=np.uint8)

with Predictor.load(bundle) as predictor, av.open(clip) as source, av.open(out, "w") as target:
    video = source.streams.video[0]
    painted = target.add_stream("libx264", video.guessed_rate, width=video.width, height=video.height)
    for frame in source.decode(video):
        # A hardware decoder gives NV12. A software one gives the same samples, which this only interleaves.
        nv12 = frame.to_ndarray(format="nv12")
        labels = predictor(nv12, pixels="nv12").labels
        picture = av.VideoFrame.from_ndarray(colours.take(labels, axis=0, mode="wrap"), "rgb24")
        target.mux(painted.encode(picture))
    target.mux(painted.encode())
