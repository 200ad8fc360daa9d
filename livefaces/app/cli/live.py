"""`livefaces watch` and `livefaces serve`: run a live session in a window, on the terminal or in a browser."""

import ctypes
import ipaddress
import math
import platform
import socket
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Self

from livefaces.app.cli import signals
from livefaces.app.cli.terminal import (
    get_summary_stream,
    load_recogniser,
    print_message,
    replace_control_characters,
    show_progress,
)
from livefaces.config import CameraConfig, Config
from livefaces.enrolment.camera import EnrolmentStatus
from livefaces.errors import LivefacesError
from livefaces.media.live_source import get_camera_names, open_cameras
from livefaces.outputs.base import OnCamera, Output, SourceEvent
from livefaces.outputs.csv_writer import VisitLog
from livefaces.outputs.home_assistant import HomeAssistant
from livefaces.outputs.jsonl_writer import ResultLines
from livefaces.outputs.paths import check_outputs, check_visit_log_path, get_camera_output_paths
from livefaces.outputs.recording import Recording
from livefaces.outputs.timeline import format_clock_time
from livefaces.outputs.webhook import Webhook
from livefaces.people import People
from livefaces.session import Session
from livefaces.tracking.visit import VisitEvent
from livefaces.visits.history import History
from livefaces.visits.history_log import HistoryLog
lazy import livefaces.app.web.server as server
lazy from livefaces.app.window.display import Window
lazy from livefaces.app.window.viewer import Viewer

M_ARENA_MAX = -8  # the `mallopt` parameter for the maximum number of arenas, from glibc's malloc.h
STOP_POLL_INTERVAL_SECONDS = 0.2


def run_watch(args: Namespace, config: Config) -> int:
    with suppress(KeyboardInterrupt):  # Ctrl-C is a normal way to stop
        window = None if args.no_window else Window()  # without a display, fail before a camera is opened
        with _open_session(args, config) as (session, people):
            viewer = Viewer(session, people, window) if window else None
            if viewer:
                session.outputs += [people.visitors, people.live, viewer]
            else:
                summary_stream = get_summary_stream(args.results)
                session.outputs.append(VisitPrinter(summary_stream, show_camera_name=len(session.processors) > 1))
            session.run(args.duration, signals.stop_requested)
            if viewer and viewer.has_interrupted_change:
                _report_interrupted_change(people.live.last_status)
    return 0


def _report_interrupted_change(status: EnrolmentStatus) -> None:
    """Print whether closing the window cancelled the gallery change in progress, given its final `status`."""
    if status.state != "saved":
        print_message("The window was closed during a change, so it was cancelled; nothing was changed")
        return
    print_message(f"The window was closed too late to cancel the change. {status.message}")
    if status.change_id:
        print_message(f"To take this back: livefaces people undo {status.change_id}")


def run_serve(args: Namespace, config: Config) -> int:
    try:
        create_listener = server.create_listener  # triggers the lazy import of the web dependencies
    except ModuleNotFoundError:
        raise LivefacesError('serve needs the web extra; in the checkout, run: pip install ".[web]"') from None

    if platform.libc_ver()[0] == "glibc":
        # Use one malloc arena. With an arena per thread, each thread retains the memory of the largest photo that it
        # has decoded: 2.7 GB in total instead of 1.2 GB.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    with suppress(KeyboardInterrupt), ExitStack() as exit_stack:
        listening_socket = exit_stack.enter_context(create_listener(config.host, config.port))
        session, people = exit_stack.enter_context(_open_session(args, config))
        access_token = server.load_or_create_token(people.gallery.root, renew=args.new_token)
        exit_stack.enter_context(server.run_server(server.create_app(session, people, access_token), listening_socket))
        _warn_if_not_loopback(listening_socket)
        print(
            f"{_format_base_url(listening_socket)}/?token={access_token}",
            file=get_summary_stream(args.results),
            flush=True,
        )
        print_message("Open that link in a browser. Ctrl-C stops.")
        deadline = time.monotonic() + (args.duration or math.inf)
        session.run(args.duration, signals.stop_requested)
        # Keep serving after a video file ends: the rest of the page does not need live video.
        while time.monotonic() < deadline and not signals.stop_requested.is_set():
            time.sleep(STOP_POLL_INTERVAL_SECONDS)
    return 0


def _warn_if_not_loopback(listener: socket.socket) -> None:
    host = listener.getsockname()[0]
    if not ipaddress.ip_address(host).is_loopback:
        print_message(
            "livefaces: warning: the picture and the token cross the network unencrypted; an SSH tunnel is safer"
        )


def _format_base_url(listener: socket.socket) -> str:
    """Return the URL of `listener`, with the machine's host name if it is bound to all interfaces."""
    host, port, *_ = listener.getsockname()
    bound_ip_address = ipaddress.ip_address(host)
    if bound_ip_address.is_unspecified:
        return f"http://{socket.gethostname()}:{port}"
    return f"http://[{host}]:{port}" if bound_ip_address.version == 6 else f"http://{host}:{port}"


@contextmanager
def _open_session(args: Namespace, config: Config) -> Iterator[tuple[Session, People]]:
    """Open the cameras and yield a session and its `People`, with background retraining enabled."""
    outputs = _create_outputs(args, config, config.resolve_cameras(args.sources))
    people = People(config=config, progress=show_progress)
    load_recogniser(people.trainer)
    with open_cameras(config, args.sources) as cameras, people.retraining():
        yield Session(cameras, people, outputs), people


def _create_outputs(args: Namespace, config: Config, cameras: list[CameraConfig]) -> list[Output]:
    """Validate the output paths and return the outputs that `args` and `config` request."""
    camera_names = get_camera_names(cameras)
    video_paths = get_camera_output_paths(args.output, camera_names) if args.output else []
    sources = [camera.source for camera in cameras]
    check_visit_log_path(args.visits)
    # No output file may overwrite an input. Only the visit log, which is appended to, may exist without --overwrite.
    check_outputs([*video_paths, args.results, args.visits], sources, overwrite=True)
    check_outputs([*video_paths, args.results], [], args.overwrite)
    outputs: list[Output] = [HistoryLog(History(config))]
    if args.visits:
        outputs.append(VisitLog(args.visits))
    if args.results:
        outputs.append(ResultLines(args.results, overwrite=args.overwrite))
    for camera_name, video_path in zip(camera_names, video_paths, strict=False):
        outputs.append(OnCamera(camera_name, Recording(video_path, overwrite=args.overwrite)))
    if config.webhook:
        outputs.append(Webhook(config.webhook, config.certificate))
    if config.mqtt:
        outputs.append(HomeAssistant(config, camera_names))
    return [*outputs, SourceEventPrinter(), GracefulShutdown()]


class GracefulShutdown(Output):
    """Defers stop signals during a session, so that every output receives each event and closes uninterrupted."""

    def __enter__(self) -> Self:
        signals.defer_interrupts()
        return self

    def __exit__(self, *exc_info: object) -> None:
        signals.begin_shutdown()


class VisitPrinter(Output):
    """Prints a timestamped line to `stream` for each visit event."""

    def __init__(self, stream: IO[str], show_camera_name: bool) -> None:
        self._stream = stream
        self._show_camera_name = show_camera_name

    def on_visit(self, event: VisitEvent) -> None:
        visit = event.visit
        origin = visit.origin
        event_time = visit.start if event.kind == "arrive" else visit.end
        timestamp = format_clock_time(event_time) if origin.is_file else origin.format_timestamp(event_time)
        camera_prefix = f"{origin.camera}: " if self._show_camera_name else ""
        line = f"{timestamp}  {camera_prefix}{event.message}"
        print(replace_control_characters(line), file=self._stream, flush=True)


class SourceEventPrinter(Output):
    """Prints a message when a source disconnects, reconnects, or ends with a warning."""

    def on_source(self, event: SourceEvent) -> None:
        if event.kind != "ended":
            print_message(f"{event.origin.camera}: {event.message}")
        elif event.problem:
            print_message(f"livefaces: warning: {event.origin.source}: {event.problem}")
