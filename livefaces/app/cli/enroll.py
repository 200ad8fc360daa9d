"""`livefaces enroll`: enrols a person from a camera, a stream, videos, photos or directories."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from livefaces.app.cli.confirmation import ask_use_suggestion, report_outcome
from livefaces.app.cli.live import SourceEventPrinter
from livefaces.app.cli.terminal import print_message, show_progress
from livefaces.config import CameraConfig, Config
from livefaces.enrolment.camera import EnrolmentMonitor, EnrolmentStatus
from livefaces.enrolment.enroller import format_typo_warning
from livefaces.enrolment.files import NoUsableInputError
from livefaces.enrolment.outcome import Outcome
from livefaces.errors import SourceError, UsageError
from livefaces.gallery import names
from livefaces.media.camera import is_camera
from livefaces.media.live_source import open_camera
from livefaces.media.stream import is_stream
from livefaces.people import People
from livefaces.session import Session
lazy from livefaces.app.window.display import Window, get_display_driver
lazy from livefaces.app.window.viewer import Viewer


def run_enroll(args: Namespace, config: Config) -> int:
    if Path(args.name).name != args.name and Path(args.name).exists():
        raise UsageError(f"{args.name} is a path; the name comes first: `livefaces enroll NAME SOURCE`")
    names.validate_name(args.name)  # reject an invalid name before a camera is opened
    people = People(config=config, progress=partial(show_progress, description="Reading"))
    cameras = config.resolve_cameras(args.sources)
    if len(cameras) > 1 and not args.sources:
        camera_names = ", ".join(str(camera.name) for camera in cameras)
        raise UsageError(f"say which camera to use with `livefaces enroll NAME CAMERA`: {camera_names}")
    sources = [camera.source for camera in cameras]
    if not any(_is_live_source(source) for source in sources):
        return report_outcome(people, _enrol_from_files(people, sources, args), args)
    if len(sources) > 1:
        raise UsageError("a camera or a stream must be the only source; enrol from the other sources separately")
    if args.at is not None or args.face is not None:
        raise UsageError("--at and --face are for a video file or a photo; omit them for a camera or a stream")
    return report_outcome(people, _enrol_from_camera(people, cameras[0], args), args)


def _is_live_source(source: str) -> bool:
    return is_stream(source) or (is_camera(source) and not Path(source).is_file())


def _enrol_from_files(people: People, sources: list[str], args: Namespace) -> Outcome:
    if missing_path := next((source for source in sources if not Path(source).exists()), None):
        raise SourceError(
            f"{missing_path}: no such file or folder (a name with a space needs quotes); nothing was saved"
        )
    try:
        outcome = people.enrol(args.name, sources, at=args.at, face=args.face)
    except NoUsableInputError as error:
        for skipped_input in error.skipped[1:]:  # the error message already names the first skipped input
            print_message(f"Skipped {skipped_input}")
        raise
    if outcome.question and len(outcome.question.doubtful) > 1 and Path(sources[0]).is_dir():
        print_message(
            f"If {sources[0]} holds several people, `livefaces people import` enrols each under their own name"
        )
    return outcome


def _enrol_from_camera(people: People, camera_config: CameraConfig, args: Namespace) -> Outcome:
    """Run a guided enrolment in the window or, without one, with instructions on the terminal."""
    name = args.name
    should_skip_prompts = args.yes or args.skip_doubtful
    suggested_name = None if should_skip_prompts else people.live.did_you_mean(name)
    if suggested_name and ask_use_suggestion(format_typo_warning(name, suggested_name), suggested_name):
        name = suggested_name
    people.refresh_recogniser()  # train before opening the camera, so that training does not stall the video
    with open_camera(**camera_config.open_arguments) as camera:
        if args.no_window or not get_display_driver():
            return people.enrol_from_camera(name, camera, show=_EnrolmentStatusPrinter().print_status)
        # Enrolment states in which the window stays open, including those that ask to confirm and show the saved name.
        window_open_states = ["collecting", "saving", "saved"]
        if not should_skip_prompts:
            window_open_states.append("confirm")
        enrolment_monitor = EnrolmentMonitor(people.live, active_states=window_open_states)
        session = Session(camera, people, [SourceEventPrinter(), people.live, enrolment_monitor])
        session.outputs.append(Viewer(session, people, Window(), is_single_enrolment=True))
        people.live.begin(name)
        with people.retraining():
            session.run()
    outcome = people.live.get_outcome()
    # Use the notes of the final status, because they also report a cancellation that came too late for `outcome`.
    return replace(outcome, notes=people.live.last_status.notes)


class _EnrolmentStatusPrinter:
    """Prints the status of a guided enrolment whenever its instruction changes or it has a new hint."""

    def __init__(self) -> None:
        self._last_printed_status = EnrolmentStatus("idle")

    def print_status(self, status: EnrolmentStatus) -> None:
        has_new_message = status.message != self._last_printed_status.message
        has_new_hint = status.hint not in ("", self._last_printed_status.hint)
        if has_new_message or has_new_hint:
            hint = status.hint or status.advice
            hint_suffix = f" ({hint})" if hint else ""
            print_message(f"[{status.taken:2}/{status.wanted}] {status.name}: {status.message}{hint_suffix}")
            self._last_printed_status = status
