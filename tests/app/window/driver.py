"""Runs a `Viewer` in-process with a fake window, one frame at a time."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from livefaces import Frame, Session
from livefaces.app.window.display import Click
from livefaces.app.window.viewer import Viewer
from livefaces.tracking.visit_tracker import VisitTracker

FRAME_RATE = 5
MAX_WAIT_FRAMES = 150


class FakeWindow:
    """A replacement for `Window` that records the last image and reports queued events."""

    def __init__(self):
        self.size = (640, 600)
        self.pending_events = []
        self.last_image = None

    def open(self, width, height, icon):
        pass

    def set_extra_width(self, pixels):
        pass

    def show_image(self, image):
        self.last_image = image

    def poll_events(self):
        polled_events = self.pending_events
        self.pending_events = []
        return polled_events


class ViewerDriver:
    """Runs a `Viewer` frame by frame. `renderers` has one function per camera, from a timestamp to an image."""

    def __init__(self, people, renderers, source, is_single_enrolment):
        self.people = people
        self.window = FakeWindow()
        frames_by_camera = {
            f"camera{camera_index}": generate_frames(renderer) for camera_index, renderer in enumerate(renderers)
        }
        session = Session(frames_by_camera, people, [people.visitors, people.live])
        self.viewer = Viewer(session, people, self.window, is_single_enrolment=is_single_enrolment)
        session.outputs.append(self.viewer)
        self.processors = session.processors
        self.processor = session.processors[0]
        for processor in self.processors:
            processor.origin = replace(processor.origin, source=source)
            processor.visit_tracker.name_store = people.visitors.visit_names

    @property
    def notice(self):
        return self.viewer._get_notice()

    def advance_frame(self, *events):
        """Send `events`, process one frame of each camera, and return the title in the window's header bar."""
        self.window.pending_events = events
        for processor in self.processors:
            processor.process_next_frame()
        return self.notice.title

    def wait_until(self, condition):
        for _ in range(MAX_WAIT_FRAMES):
            self.advance_frame()
            if condition():
                return
            if self.people.live.status.state == "saving":
                self.people.live.wait_for_save()
                self.people.refresh_recogniser()
        pytest.fail(f"the condition is still false after {MAX_WAIT_FRAMES} frames; the header is {self.notice.title!r}")

    def wait_for_title(self, expected_title):
        self.wait_until(lambda: self.notice.title == expected_title)

    def wait_for_samples(self, visitor_count):
        """Process frames until `visitor_count` tracked faces have at least three collected face images each."""
        self.wait_until(
            lambda: sum(len(visitor.samples) >= 3 for visitor in self.people.visitors.recent()) >= visitor_count
        )

    def locate_colour(self, colour):
        """Return a click at the centroid of the window's pixels of `colour`."""
        y, x = np.argwhere((self.window.last_image == colour).all(axis=2)).mean(axis=0)
        return Click(round(x), round(y))

    def list_names(self, camera_index=0):
        """Return the names of a camera's faces, from left to right in its frame."""
        return [face.name for face in sorted(self.processors[camera_index].view.faces, key=lambda face: face.box.x)]


def generate_frames(render_image):
    return (
        Frame.of(render_image(frame_index / FRAME_RATE), frame_index, frame_index / FRAME_RATE)
        for frame_index in count(1)
    )


def count_samples(name):
    return len(list(Path("gallery", name).glob("*.*g")))


def force_guess(monkeypatch, name):
    """Make `name` the suggested name (`guess`) of every unnamed visit, regardless of the face's distance."""
    original_get_visits = VisitTracker.get_visits_by_track

    def get_guessed_visits(self, faces):
        visits = original_get_visits(self, faces)
        return {track_id: visit if visit.name else replace(visit, guess=name) for track_id, visit in visits.items()}

    monkeypatch.setattr(VisitTracker, "get_visits_by_track", get_guessed_visits)
