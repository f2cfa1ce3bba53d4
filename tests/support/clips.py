"""Videos written and read by PyAV alone, as a check on the runtime's own reader and writer."""

from fractions import Fraction

import av
import numpy as np

from tests.support.models import tiny


def pan(length, size=(48, 64)):
    photo = tiny.photo(size)
    return [np.roll(photo, 3 * index, axis=1) for index in range(length)]


def write_clip(path, frames, rate=25, rotation=0, mirrored=False, stamps=None, options=None):
    """Lossless RGB in H.264. `stamps` count periods of `rate`."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream("libx264rgb", rate=rate, options={"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "rgb24"
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for stamp, pixels in zip(stamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = stamp, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_coded_clip(path, frames, layout="yuv420p", matrix=2, full=False, rotation=0, mirrored=False):
    """In one of FFmpeg's layouts: lossless H.264 in MP4, else raw. `matrix` 1 is BT.709, and 2 is none."""
    codec, options = ("libx264", {"qp": "0"}) if path.suffix == ".mp4" else ("rawvideo", {})
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options)
        (stream.height, stream.width), stream.pix_fmt = frames[0].shape[:2], layout
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 2 * full
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            coding = {"dst_colorspace": "itu709" if matrix == 1 else "itu601", "dst_color_range": 1 + full}
            container.mux(stream.encode(frame.reformat(format=layout, **coding)))
        container.mux(stream.encode())
    return path


def brief(*segments):
    """A playlist's lines for them. FFmpeg waits for a segment's stated length before it asks again."""
    return [f"#EXTINF:0.1,\n{segment}" for segment in segments]


def read_clip(path, form="rgb24"):
    """The frames, their times in seconds, and the mean rate."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        rate = container.streams.video[0].average_rate
        return [frame.to_ndarray(format=form) for frame in frames], [frame.time for frame in frames], rate
