"""Tests that commands exit and finalise their output files, regardless of the number and timing of stop signals."""

import signal
import sys
import time
from itertools import cycle
from pathlib import Path

import pytest

from livefaces import open_video
from tests.support.program import read_line, start_livefaces, start_process, wait_for_exit, wait_until
from tests.support.scenes import ADA, render_ada_and_stranger, render_single_face, save_clip, save_photo

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

SHUTDOWN_TIMEOUT_MESSAGE = "could not shut down"


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("long") / "long.mp4", render_ada_and_stranger, 20)


def send_signals_until_exit(process):
    """Send SIGTERM, SIGINT and SIGHUP to `process` in rotation until it exits."""
    signal_numbers = cycle([signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
    deadline = time.monotonic() + 30
    while process.poll() is None:
        assert time.monotonic() < deadline, "the process did not exit within 30 s"
        process.send_signal(next(signal_numbers))
        time.sleep(0.002)


def start_patched_livefaces(patch_code, *args):
    """Start livefaces with `args` in a subprocess that executes the Python source `patch_code` first."""
    python_source = f"{patch_code}\nfrom livefaces.app.cli import main\nexit(main())"
    return start_process([sys.executable, "-c", python_source, *args])


@pytest.mark.parametrize(("command", "expected_exit_code"), [(["serve", "--port", "0"], 0), (["process"], 1)])
@pytest.mark.slow
def test_repeated_signals_leave_valid_output_files(gallery, long_clip, command, expected_exit_code):
    with start_livefaces(*command, long_clip, "--output", "o.mp4", "--results", "r", "--visits", "v") as process:
        wait_until(lambda: Path("r").exists() and Path("r").read_text().count("Ada") > 10)
        send_signals_until_exit(process)
        assert SHUTDOWN_TIMEOUT_MESSAGE not in wait_for_exit(process, expected_exit_code=expected_exit_code)
    with open_video("o.mp4") as video:
        assert len(list(video)) > 5
        assert video.warning is None
    assert "Ada," in Path("v").read_text()
    assert Path("r").read_text().endswith("}\n")


@pytest.mark.slow
def test_repeated_signals_do_not_crash_identify(shared_gallery, tmp_path):
    photo_path = save_photo(tmp_path / "p.png", render_single_face(ADA))
    with start_livefaces("identify", *[photo_path.name] * 500, "--gallery", shared_gallery) as process:
        read_line(process.stdout)
        send_signals_until_exit(process)
        assert wait_for_exit(process, expected_exit_code=1) == "livefaces: interrupted\n"


@pytest.mark.slow
def test_first_signal_during_cleanup_does_not_interrupt_it(gallery, clip_path):
    patch_code = """
import signal
from livefaces import Recording
original_exit = Recording.__exit__
Recording.__exit__ = lambda *args: signal.raise_signal(signal.SIGTERM) or original_exit(*args)
"""
    watch_arguments = ["watch", clip_path, "--no-window", "--duration", "0.5", "--output", "o.mp4"]
    with start_patched_livefaces(patch_code, *watch_arguments) as process:
        wait_for_exit(process)
    with open_video("o.mp4") as video:
        assert list(video)
        assert video.warning is None


@pytest.mark.slow
def test_all_outputs_receive_frame_during_which_signal_arrives(gallery, clip_path):
    patch_code = """
import signal
from livefaces import VisitLog
VisitLog.on_frame = lambda *args: signal.raise_signal(signal.SIGINT)
"""
    with start_patched_livefaces(
        patch_code, "watch", clip_path, "--no-window", "--visits", "v", "--results", "r"
    ) as process:
        wait_for_exit(process)
    assert Path("r").read_text().endswith("}\n")


@pytest.mark.slow
def test_single_signal_interrupts_session_blocked_on_full_pipe(gallery, clip_path):
    patch_code = """
import os
from livefaces.app.cli import live, signals
signals.INTERRUPT_DELAY_SECONDS = 0.2
live.SourceEventPrinter.on_frame = lambda *args: print(flush=True) or open(os.pipe()[1], "wb").write(bytes(2**20))
"""
    with start_patched_livefaces(patch_code, "watch", clip_path, "--no-window", "--output", "o.mp4") as process:
        read_line(process.stdout)
        time.sleep(0.1)  # wait until the subprocess blocks on writing to the full pipe
        process.terminate()
        wait_for_exit(process)
    with open_video("o.mp4") as video:
        assert list(video)


@pytest.mark.slow
def test_command_blocked_in_native_code_exits_after_timeout():
    patch_code = """
import hashlib
from livefaces.app import cli
cli.signals.SHUTDOWN_TIMEOUT_SECONDS = cli.signals.INTERRUPT_DELAY_SECONDS = 0.1
cli.resolve_config = lambda args: print(flush=True) or hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
    with start_patched_livefaces(patch_code, "people") as process:
        read_line(process.stdout)
        time.sleep(0.3)  # wait until the subprocess is inside the long `pbkdf2_hmac` call
        process.terminate()
        (error_line,) = wait_for_exit(process, expected_exit_code=1).splitlines()
    assert SHUTDOWN_TIMEOUT_MESSAGE in error_line


def test_sighup_stays_ignored_under_nohup():
    patch_code = """
import signal
from livefaces.app import cli
signal.signal(signal.SIGHUP, signal.SIG_IGN)
cli.resolve_config = lambda args: signal.raise_signal(signal.SIGHUP) or exit(7)
"""
    with start_patched_livefaces(patch_code, "people") as process:
        wait_for_exit(process, expected_exit_code=7)
