"""Fixed-camera videos in which a small face appears between two key frames, where GOP skipping could miss it.

GOP skipping does not decode the end of a group of pictures (GOP) whose packets are too small to add a face.
"""

import io
import json
from functools import partial
from typing import NamedTuple

import av
import cv2
import numpy as np

from livefaces import Output, ResultLines, Session, Timeline, open_video
from livefaces.media.gop_skipping import open_skipping_video
from livefaces.media.video import RepeatedFrame
from livefaces.outputs.drawing import paste_image
from tests.support.scenes import ADA, render_portrait

FRAMES_PER_SECOND = 25
FRAME_COUNT = 135
NOISE_MARGIN_PIXELS = 200  # the upper bound of the random offset at which each frame crops the noise image
_X264_OPTIONS = {"preset": "veryfast", "g": "50", "sc_threshold": "0", "bf": "0", "crf": "26", "threads": "1"}
_X265_PARAMETER_PREFIX = "log-level=0:keyint=50:scenecut=0:pools=none:frame-threads=1:open-gop="
ENCODINGS = {
    "plain": ("libx264", _X264_OPTIONS),
    "coarse": ("libx264", _X264_OPTIONS | {"crf": "34"}),
    "fixed-quantiser": ("libx264", _X264_OPTIONS | {"qp": "28", "crf": "-1", "profile": "baseline"}),
    "b-frames": ("libx264", _X264_OPTIONS | {"bf": "3"}),
    "long-groups": ("libx264", _X264_OPTIONS | {"g": "125"}),
    "open-groups": ("libx264", _X264_OPTIONS | {"bf": "3", "x264-params": "open-gop=1:b-adapt=0"}),
    "intra-refresh": ("libx264", _X264_OPTIONS | {"intra-refresh": "1"}),
    "starved": ("libx264", _X264_OPTIONS | {"crf": "-1", "x264-params": "bitrate=30:vbv-maxrate=30:vbv-bufsize=60"}),
    "constant": ("libx264", _X264_OPTIONS | {"crf": "-1", "x264-params": "nal-hrd=cbr:bitrate=300:vbv-bufsize=300"}),
    "h265": ("libx265", {"preset": "ultrafast", "x265-params": _X265_PARAMETER_PREFIX + "0"}),
    "h265-open": ("libx265", {"preset": "ultrafast", "x265-params": _X265_PARAMETER_PREFIX + "1"}),
}


def _compute_triangle_pulse(time, peak_time, half_width):
    """Return a value that is 1 at `peak_time` and falls linearly to 0 at `half_width` seconds on either side."""
    return max(1 - abs(time - peak_time) / half_width, 0)


# Each function in `ENTRY_PATHS` maps the time in seconds to the face image's left x coordinate and opacity.
# The encoded videos have key frames at 2 s and 4 s, or at 5 s with the encoding "long-groups".
ENTRY_PATHS = {
    "glimpse": lambda time: (100, 2.7 <= time < 3.2),
    "last-moment": lambda time: (100, 3.5 <= time < 4),
    "slide": lambda time: (round(48 * min(1.3 * _compute_triangle_pulse(time, 3, 0.95), 1)) - 44, 1),
    "fade": lambda time: (100, min(1.3 * _compute_triangle_pulse(time, 3, 0.95), 1)),
    "creep": lambda time: (round(min(12 * time, 52)) - 48, 1),
    "motionless": lambda time: (100, time >= 0.5),
}


def encode_static_scene(path, background, entry, encoding="plain", contrast=1, noise=0, *, seed=0):
    """Encode a 5.4-second video of a face over `background`, and return `path`.

    `entry` is a key of `ENTRY_PATHS` and `encoding` is a key of `ENCODINGS`. Every frame gets different Gaussian noise
    with the standard deviation `noise`.
    """
    codec, encoder_options = ENCODINGS[encoding]
    rng = np.random.default_rng(seed)
    face_image = render_portrait(ADA, size=40)
    height, width = background.shape
    noise_field = rng.normal(0, noise, (height + NOISE_MARGIN_PIXELS, width + NOISE_MARGIN_PIXELS)).astype(np.float32)
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream(codec, FRAMES_PER_SECOND, encoder_options)
        video_stream.cctx.height, video_stream.cctx.width = height, width
        for frame_index in range(FRAME_COUNT):
            face_left, opacity = ENTRY_PATHS[entry](frame_index / FRAMES_PER_SECOND)
            top, left = rng.integers(NOISE_MARGIN_PIXELS, size=2)
            scene = background.copy()
            paste_image(scene, face_image, face_left, height // 3)
            blended_image = cv2.addWeighted(
                scene, contrast * opacity, background, contrast * (1 - opacity), 0, dtype=cv2.CV_32F
            )
            grey_image = cv2.convertScaleAbs(blended_image + noise_field[top : top + height, left : left + width])
            yuv_planes = np.vstack([grey_image, np.full((height // 2, width), 128, np.uint8)])
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(yuv_planes, "yuv420p")))
        container.mux(video_stream.encode(None))
    return path


class RunResult(NamedTuple):
    """The per-frame JSON results, visits, decoder warning and skipped frame count from processing one video."""

    frame_results: list
    visits: list
    warning: str | None
    skipped_frame_count: int


class _SkippedFrameCounter(Output):
    skipped_count = 0

    def on_frame(self, view):
        self.skipped_count += isinstance(view.frame, RepeatedFrame)


def _process_video(path, pipeline, open_source):
    results_buffer = io.StringIO()
    timeline = Timeline()
    skipped_frame_counter = _SkippedFrameCounter()
    with open_source(path) as video:
        Session(video, pipeline, [ResultLines(results_buffer), timeline, skipped_frame_counter]).run()
    visits = [(visit.name, visit.start, visit.end) for visit in timeline.visits]
    frame_results = list(map(json.loads, results_buffer.getvalue().splitlines()))
    return RunResult(frame_results, visits, video.warning, skipped_frame_counter.skipped_count)


def run_with_and_without_skipping(path, pipeline):
    """Yield the `RunResult` of decoding every frame of `path`, then that of skipping static groups of pictures."""
    return map(partial(_process_video, path, pipeline), (open_video, open_skipping_video))
