"""The main loop: read frames from one or more sources, identify their faces, and emit the results to the outputs."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from math import inf
from threading import Event

lazy import psutil

from livefaces.errors import UsageError
from livefaces.media.source import FrameSource, to_frame_source
from livefaces.media.video import RepeatedFrame
from livefaces.outputs.base import Output, SourceEvent, SourceEventKind, View, select_outputs
from livefaces.pipeline import RecogniserProvider
from livefaces.redaction.mask import MaskGenerator
from livefaces.tracking.identity import Observation
from livefaces.tracking.rotation import RotationDetector
from livefaces.tracking.tracker import Tracker
from livefaces.tracking.visit import Origin, VisitEvent
from livefaces.tracking.visit_tracker import VisitTracker
from livefaces.types import Face, Frame

# Interval between `on_idle` calls while no frame arrives; short enough for the window to handle key presses.
IDLE_INTERVAL_SECONDS = 0.03
# Maximum difference between frame datetimes and the system clock before they are resynchronised. A system suspend, or
# the first clock synchronisation after boot, exceeds this limit.
MAX_CLOCK_DRIFT = timedelta(seconds=1)
# The shortest system suspend that is detected, because the boot time is accurate only to about a second.
MIN_SUSPEND_SECONDS = 5.0
FRAME_RATE_WINDOW_FRAMES = 30  # the number of recent frames over which the frame rate is averaged

log = logging.getLogger(__name__)

type SourceInput = FrameSource | Iterable[Frame]


class SourceProcessor:
    """The per-source state of a session: the source's tracker, its visits and its latest analysed frame."""

    def __init__(
        self,
        camera_name: str | None,
        source: FrameSource,
        pipeline: RecogniserProvider,
        outputs: list[Output],
        visit_numbers: Iterator[int],
    ) -> None:
        config = pipeline.recogniser.config
        ignored_areas = config.resolve_cameras([camera_name or ""])[0].ignore
        default_camera_name = source.label if source.is_live else ""

        self.source = source
        self.origin = Origin(source.label, camera=camera_name or default_camera_name)
        self.tracker = Tracker(pipeline.recogniser, ignored_areas, is_live=source.is_live)
        self.visit_tracker = VisitTracker(config.visit_gap, self.origin, visit_numbers)
        # The latest analysed frame; None before the first frame, and while the source is disconnected or has ended.
        self.view: View | None = None
        self.time = 0.0
        self.has_ended = False
        self.loss_event: SourceEvent | None = None  # the latest "lost" or "still-lost" event, while the source is lost

        self._pipeline = pipeline
        self._outputs = outputs
        self._frames = self._read_frames()
        self._mask_generator = MaskGenerator(config.blur)
        self._rotation_detector = RotationDetector(source.transform.rotate)
        self._recent_frame_times: deque[float] = deque(maxlen=FRAME_RATE_WINDOW_FRAMES)
        self._last_idle_time = 0.0
        self._boot_time = 0.0

    @property
    def frame_rate(self) -> float:
        """The recent number of analysed frames per second, or 0 while there is no current frame."""
        frame_times = list(self._recent_frame_times)
        if self.view and frame_times[-1] > frame_times[0]:
            return (len(frame_times) - 1) / (frame_times[-1] - frame_times[0])
        return 0.0

    def process_next_frame(self) -> bool:
        """Analyse the next frame if one is available, and return whether there was one."""
        frame = next(self._frames, None)
        latest_recogniser = self._pipeline.recogniser
        if self.tracker.recogniser is not latest_recogniser:
            self.tracker.set_recogniser(latest_recogniser)
        if frame is not None:
            self._analyse_frame(frame)
        elif self.has_ended:
            self.close()
            self._emit_source_event("ended", self.source.warning)
        elif self.source.is_live and abs(self.source.current_time - self._last_idle_time) >= IDLE_INTERVAL_SECONDS:
            self._handle_idle_source()
        return frame is not None

    def close(self) -> None:
        """Stop reading frames and close all open visits."""
        self._frames.close()
        self.view = None
        self._emit_visit_events(self.visit_tracker.close_all_visits())

    def _read_frames(self) -> Generator[Frame | None]:
        """Yield from the source's `poll_frames`, and set `has_ended` once it is exhausted."""
        yield from self.source.poll_frames()
        self.has_ended = True

    def _analyse_frame(self, frame: Frame) -> None:
        """Track and identify the faces in `frame`, update the visits, and emit the new `View`."""
        if not isinstance(frame, Frame):
            raise UsageError(
                f"a source must yield Frames, not {type(frame).__name__}; use open_camera, open_video or Frame.of"
            )
        if isinstance(frame, RepeatedFrame) and not self.tracker.is_idle_on(frame.grey):
            frame = frame.decoded_frame
        self._set_time(frame.time)
        self._recent_frame_times.append(frame.time)
        if self.loss_event:
            self._emit_source_event("back")

        faces = self.tracker.process(frame)
        if rotation_hint := self._rotation_detector.check_frame(frame, faces, self.tracker.recogniser.detector):
            log.warning("%s: %s", self.origin.camera or self.origin.source, rotation_hint)

        enrolled_names = self.tracker.recogniser.model.names
        observations = self._get_valid_observations(faces)
        frozen_track_ids = self.tracker.get_frozen_track_ids()
        visit_events = self.visit_tracker.update_visits(
            frame.time, faces, enrolled_names, observations, frozen_track_ids
        )
        self._emit_visit_events(visit_events)

        ignored_boxes = self.tracker.ignored_boxes
        blur_mask = self._mask_generator.generate_mask(frame, faces, ignored_boxes)
        visits_by_track = self.visit_tracker.get_visits_by_track(faces)
        self.view = View(
            self.origin,
            frame,
            faces,
            blur_mask,
            self.tracker,
            self.visit_tracker,
            visits_by_track,
            self.source.video,
            ignored_boxes,
        )
        for output in select_outputs(self._outputs, self.origin.camera):
            output.on_frame(self.view)

    def _get_valid_observations(self, faces: list[Face]) -> dict[int | None, Observation]:
        """Return, by track ID, the current frame's observations of `faces` that pass the quality check.

        Low-quality observations are excluded because partial faces of different people have a high similarity.
        """
        decision_policy = self.tracker.recogniser.decision_policy
        latest_observations = {face.track: self.tracker.get_latest_observation(face.track) for face in faces}
        return {
            track_id: observation
            for track_id, observation in latest_observations.items()
            if observation.time == self.time and not decision_policy.check_face_quality(observation.scores)
        }

    def _handle_idle_source(self) -> None:
        """Advance the time of a live source that has no new frame, report any disconnection, and call `on_idle`."""
        self._set_time(self.source.current_time)
        self._last_idle_time = self.time
        if self.source.is_lost:
            self.view = None
            error_message = self.source.error_message
            if not self.loss_event:
                self._emit_source_event("lost", error_message)
            elif error_message and error_message != self.loss_event.problem:
                self._emit_source_event("still-lost", error_message)
            self._emit_visit_events(self.visit_tracker.update_visits(self.time, []))
        for output in select_outputs(self._outputs, self.origin.camera):
            output.on_idle(self.origin, self.time)

    def _set_time(self, time: float) -> None:
        self.time = time
        if self.source.is_live:
            self._sync_origin_with_system_clock()

    def _sync_origin_with_system_clock(self) -> None:
        """Update `origin.start_datetime`, the wall-clock time of frame time 0, if it is unset or has drifted.

        If the system clock was set, open visits continue with corrected datetimes. If the system was suspended, they
        are closed. The boot time distinguishes the two: it moves with the clock, but not with a suspend.
        """
        previous_start_datetime = self.origin.start_datetime
        current_start_datetime = datetime.now().astimezone() - timedelta(seconds=self.source.current_time)
        is_in_sync = (
            previous_start_datetime and abs(current_start_datetime - previous_start_datetime) <= MAX_CLOCK_DRIFT
        )
        if is_in_sync and self.origin.is_file == self.source.is_file:
            return

        previous_boot_time = self._boot_time
        self._boot_time = psutil.boot_time()
        if previous_start_datetime:
            clock_step_seconds = self._boot_time - previous_boot_time
            suspend_seconds = (current_start_datetime - previous_start_datetime).total_seconds() - clock_step_seconds
            if suspend_seconds > MIN_SUSPEND_SECONDS:
                self._emit_visit_events(self.visit_tracker.close_all_visits())
                self.origin = replace(self.origin, suspend_count=self.origin.suspend_count + 1)
        self.origin = replace(self.origin, start_datetime=current_start_datetime, is_file=self.source.is_file)
        self.visit_tracker.origin = self.origin

    def _emit_visit_events(self, events: list[VisitEvent]) -> None:
        # Send all events to one output before the next, so that a visit log is complete even if a later output fails.
        for output in select_outputs(self._outputs, self.origin.camera):
            for event in events:
                output.on_visit(event)

    def _emit_source_event(self, kind: SourceEventKind, error_message: str | None = None) -> None:
        event = SourceEvent(kind, self.origin, self.time, error_message)
        self.loss_event = event if kind in ("lost", "still-lost") else None
        for output in select_outputs(self._outputs, self.origin.camera):
            output.on_source(event)


class Session:
    """A loop that identifies the faces in an open `source`, or in a mapping of named sources, and calls `outputs`.

    A single thread polls the sources round-robin, so outputs need no locks. More outputs may be appended to `outputs`
    until `run` is called.
    """

    def __init__(
        self,
        source: SourceInput | Mapping[str, SourceInput],
        pipeline: RecogniserProvider,
        outputs: Iterable[Output] = (),
    ) -> None:
        self.outputs = list(outputs)
        self.processors: list[SourceProcessor] = []
        self._frame_available = Event()
        visit_numbers = count(1)  # all sources share one counter, so that visit numbers are unique
        named_sources = source.items() if isinstance(source, Mapping) else [(None, source)]
        for camera_name, source_input in named_sources:
            frame_source = to_frame_source(source_input)
            frame_source.set_frame_listener(self._frame_available.set)
            self.processors.append(SourceProcessor(camera_name, frame_source, pipeline, self.outputs, visit_numbers))

    def run(self, duration: float | None = None, stop: Event | None = None) -> None:
        """Process frames until all sources end, an output is done, `duration` seconds of video pass, or `stop` is set.

        Open visits are closed and the outputs finish their files on every exit path, including exceptions.
        """
        end_time = duration or inf
        with ExitStack() as exit_stack:
            for output in select_outputs(self.outputs):
                exit_stack.enter_context(output)
                if output.visit_names:
                    for processor in self.processors:
                        processor.visit_tracker.name_store = output.visit_names
            active_processors = [exit_stack.enter_context(closing(processor)) for processor in self.processors]
            while True:
                active_processors = [
                    processor
                    for processor in active_processors
                    if not processor.has_ended and processor.time <= end_time
                ]
                if not active_processors or self._should_stop(stop):
                    break
                self._frame_available.clear()
                has_progressed = False
                for processor in active_processors:
                    if processor.process_next_frame() or processor.has_ended:
                        has_progressed = True
                if not has_progressed:
                    self._frame_available.wait(IDLE_INTERVAL_SECONDS)

    def _should_stop(self, stop: Event | None) -> bool:
        if stop and stop.is_set():
            return True
        return any(output.is_done for output in select_outputs(self.outputs))
