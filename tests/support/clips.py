"""Videos written and read by PyAV alone, as a check on the runtime's own reader and writer."""

from fractions import Fraction

import av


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


def read_clip(path, form="rgb24"):
    """The frames, their times in seconds, and the mean rate."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        rate = container.streams.video[0].average_rate
        return [frame.to_ndarray(format=form) for frame in frames], [frame.time for frame in frames], rate
