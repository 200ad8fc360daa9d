"""Helpers that run a live session in the test process, on loopback cameras."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from livefaces import Output, People, Session, open_cameras
from livefaces.media.images import encode_jpeg
from tests.support.loopback import MjpegCamera
from tests.support.scenes import render_portrait, render_scene


class EventRecorder(Output):
    """An output that records the latest `View` of each camera, and all visit and camera connection events."""

    def __init__(self):
        self.latest_views = {}
        self.visit_events = []
        self.source_events = []

    def on_frame(self, view):
        self.latest_views[view.origin.camera] = view

    def on_visit(self, event):
        self.visit_events.append(event)

    def on_source(self, event):
        self.source_events.append((event.origin.camera, event.kind))


@cache
def create_camera_script(*people):
    """Return a function from time to a JPEG of `people`. The frames are small and nearly static, to save CPU time."""
    portraits = [
        (render_portrait(person, size=90), 80 + 160 * person_index) for person_index, person in enumerate(people)
    ]
    jpeg_frames = []
    for centre_y in 120, 121:
        placements = [(portrait, centre_x, centre_y) for portrait, centre_x in portraits]
        jpeg_frames.append(encode_jpeg(render_scene(*placements, shape=(240, 320))))
    return lambda time: jpeg_frames[int(time * 4) % 2]


def create_camera(*people):
    return MjpegCamera(create_camera_script(*people), frame_rate=10)


@contextmanager
def run_live_session(config, *outputs):
    """Run a session with `config` and `outputs` in a background thread, and yield its `EventRecorder`."""
    people = People(config=config)
    recorder = EventRecorder()
    stop_event = threading.Event()
    with open_cameras(config) as cameras, people.retraining(), ThreadPoolExecutor(1) as executor:
        session_future = executor.submit(Session(cameras, people, [*outputs, recorder]).run, stop=stop_event)
        try:
            yield recorder
        finally:
            stop_event.set()
            session_future.result(30)
