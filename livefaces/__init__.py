"""Webcam face recognition with eigenfaces, on your own CPU."""

# The imports are lazy so that commands start quickly and `livefaces doctor` still runs when OpenCV is broken.
# `X as X` marks X as re-exported for type checkers.
# isort: off
lazy from livefaces.batch.runner import Batch as Batch  # SyntaxError? Use Python 3.15: `make demo` rebuilds .venv
lazy from livefaces.batch.records import Processed as Processed
lazy from livefaces.batch.report import Report as Report
lazy from livefaces.config import Config as Config, load_config as load_config
lazy from livefaces.enrolment.outcome import Outcome as Outcome, Question as Question
lazy from livefaces.errors import LivefacesError as LivefacesError, NeedsConfirmation as NeedsConfirmation
lazy from livefaces.evaluation.verification import compare as compare
lazy from livefaces.evaluation.evaluator import Evaluation as Evaluation, evaluate as evaluate
lazy from livefaces.evaluation.explanation import Explanation as Explanation, explain as explain
lazy from livefaces.visits.attendance import attendance as attendance
lazy from livefaces.visits.history_log import HistoryLog as HistoryLog
lazy from livefaces.visits.editor import ChangeSummary as ChangeSummary
lazy from livefaces.visits.history import History as History
lazy from livefaces.media.live_source import open_camera as open_camera, open_cameras as open_cameras
lazy from livefaces.media.images import read_photo as read_photo
lazy from livefaces.media.video import open_video as open_video
lazy from livefaces.outputs.drawing import draw_faces as draw_faces
lazy from livefaces.outputs.home_assistant import HomeAssistant as HomeAssistant
lazy from livefaces.outputs.base import (
    OnCamera as OnCamera,
    Output as Output,
    SourceEvent as SourceEvent,
    View as View,
)
lazy from livefaces.outputs.recording import Recording as Recording
lazy from livefaces.outputs.jsonl_writer import ResultLines as ResultLines
lazy from livefaces.outputs.timeline import Timeline as Timeline
lazy from livefaces.outputs.csv_writer import VisitLog as VisitLog
lazy from livefaces.outputs.webhook import Webhook as Webhook
lazy from livefaces.people import People as People
lazy from livefaces.session import Session as Session
lazy from livefaces.pipeline import Pipeline as Pipeline
lazy from livefaces.tracking.visit import Origin as Origin, Visit as Visit, VisitEvent as VisitEvent
lazy from livefaces.types import Box as Box, Face as Face, Frame as Frame, Match as Match

__version__ = "0.4.0"
# mypy cannot evaluate a computed `__all__`, so a plain assignment would hide the public names from it.
globals()["__all__"] = [name for name in dir() if not name.startswith("_")]
