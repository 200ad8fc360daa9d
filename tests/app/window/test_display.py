"""End-to-end tests of the window on a virtual X display, with key presses sent by xdotool."""

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageGrab

from livefaces.app.window.grid import SELECTION_COLOUR
from livefaces.outputs.drawing import DARK_COLOUR, NAMED_COLOUR, UNKNOWN_COLOUR, render_label
from livefaces.outputs.fonts import find_missing_glyphs
from tests.support.loopback import MjpegCamera
from tests.support.program import build_environment, read_latest_names, start_livefaces, wait_for_exit, wait_until
from tests.support.scenes import CY, render_ada_and_stranger, render_varying_face


class VirtualDesktop:
    """Runs programs on the X display `display_name` and inspects its screen."""

    def __init__(self, display_name):
        self.display_name = display_name

    def run_command(self, *command):
        """Run `command` on the display and return its standard output."""
        environment = build_environment(DISPLAY=self.display_name, LC_ALL="C.UTF-8")
        return subprocess.run(command, env=environment, capture_output=True).stdout

    def find_pixels(self, bgr_colour):
        """Return the row and column of each pixel of the screen that has `bgr_colour`."""
        screenshot = np.asarray(ImageGrab.grab(xdisplay=self.display_name))[..., ::-1]
        return np.argwhere((screenshot == bgr_colour).all(axis=2))

    def count_pixels(self, bgr_colour):
        return len(self.find_pixels(bgr_colour))

    @contextmanager
    def open_livefaces_window(self, *args):
        """Start livefaces with `args`, and yield the process once its window has focus and shows an Unknown face."""
        with start_livefaces(*args, DISPLAY=self.display_name, LC_ALL="C.UTF-8") as process:
            wait_until(lambda: self.run_command("xdotool", "getactivewindow", "getwindowname") == b"livefaces\n")
            wait_until(lambda: self.count_pixels(UNKNOWN_COLOUR) > 500)
            yield process
        wait_until(lambda: not self.run_command("wmctrl", "-l"))


@pytest.fixture
def desktop(x_display):
    return VirtualDesktop(x_display)


@pytest.mark.parametrize("quit_method", ["q", "Escape", "close button", "ctrl-c"])
@pytest.mark.slow
def test_every_quit_method_exits_cleanly_and_saves_recording(desktop, shared_gallery, quit_method):
    with (
        MjpegCamera(render_ada_and_stranger) as camera,
        desktop.open_livefaces_window(
            "watch", camera.address, "--gallery", shared_gallery, "--output", "o.mp4"
        ) as process,
    ):
        assert desktop.count_pixels(NAMED_COLOUR) > 500
        if quit_method == "ctrl-c":
            process.send_signal(signal.SIGINT)
        elif quit_method == "close button":
            desktop.run_command("wmctrl", "-c", "livefaces")
        else:
            desktop.run_command("xdotool", "key", quit_method)
        assert wait_for_exit(process) == ""
    assert Path("o.mp4").stat().st_size > 1000


@pytest.mark.slow
def test_e_key_enrols_person_during_live_video(desktop):
    Path("config.yaml").write_text("samples: 2")
    with (
        MjpegCamera(lambda time: render_varying_face(CY, time)) as camera,
        desktop.open_livefaces_window("watch", camera.address, "--results", "r") as process,
    ):
        desktop.run_command("xdotool", "type", "--delay", "60", "eQuinn O'Neill!")
        desktop.run_command("xdotool", "key", "BackSpace", "Return")
        wait_until(lambda: read_latest_names(Path("r")) == ["Quinn O'Neill"])
        desktop.run_command("xdotool", "key", "q")
        wait_for_exit(process)


@pytest.mark.slow
def test_click_selects_face_and_arrow_key_moves_the_selection(desktop, gallery):
    with (
        MjpegCamera(render_ada_and_stranger) as camera,
        desktop.open_livefaces_window("watch", camera.address),
    ):
        wait_until(lambda: desktop.count_pixels(NAMED_COLOUR) > 500)
        y, x = desktop.find_pixels(NAMED_COLOUR).mean(axis=0).astype(int)

        def is_selection_at(expected_x):
            selection_pixels = desktop.find_pixels(SELECTION_COLOUR)
            return len(selection_pixels) and abs(selection_pixels[:, 1].mean() - expected_x) < 70

        desktop.run_command("xdotool", "mousemove", str(x), str(y), "click", "1")
        wait_until(lambda: is_selection_at(x))
        desktop.run_command("xdotool", "key", "Right")
        wait_until(lambda: is_selection_at(x + 280))


@pytest.mark.slow
def test_closing_the_enroll_window_cancels_the_enrolment(desktop):
    Path("config.yaml").write_text("samples: 50")
    with (
        MjpegCamera(lambda time: render_varying_face(CY, time)) as camera,
        start_livefaces("enroll", "Cy", camera.address, DISPLAY=desktop.display_name) as process,
    ):
        wait_until(lambda: desktop.count_pixels(NAMED_COLOUR) > 100)  # the enrolment progress bar is drawn
        desktop.run_command("wmctrl", "-c", "livefaces")
        _, error_output = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "cancelled; nothing was saved" in error_output
    assert not Path("gallery/Cy").exists()


@pytest.mark.slow
def test_x_key_opens_panel_and_disconnected_stream_clears_video(desktop, shared_gallery):
    with (
        MjpegCamera(lambda time: render_ada_and_stranger(0)) as camera,
        desktop.open_livefaces_window("watch", camera.address, "--gallery", shared_gallery),
    ):
        initial_dark_pixel_count = desktop.count_pixels(DARK_COLOUR)
        desktop.run_command("xdotool", "key", "x")
        wait_until(lambda: desktop.count_pixels(DARK_COLOUR) > initial_dark_pixel_count + 8000)
        camera.mode = "off"
        wait_until(lambda: desktop.count_pixels(UNKNOWN_COLOUR) == 0)


@pytest.mark.slow
def test_tab_key_selects_enrolment_camera(desktop, gallery):
    with (
        MjpegCamera(render_ada_and_stranger, 5) as door_camera,
        MjpegCamera(lambda time: render_varying_face(CY, time), 10) as hall_camera,
    ):
        config_text = f"samples: 1\ncamera:\n  door: {door_camera.address}\n  hall: {hall_camera.address}"
        Path("config.yaml").write_text(config_text)
        with desktop.open_livefaces_window("watch") as process:
            desktop.run_command("xdotool", "key", "Tab", "e", "C", "y", "Return")
            wait_until((gallery / "Cy").exists)  # only the hall camera can enrol: the door camera shows two faces
            desktop.run_command("wmctrl", "-c", "livefaces")
            wait_for_exit(process)


@pytest.mark.slow
def test_demo_runs_until_quit_and_f_key_enters_full_screen(desktop):
    with desktop.open_livefaces_window("demo") as process:
        desktop.run_command("xdotool", "key", "f")
        wait_until(lambda: b"1280x800" in desktop.run_command("xdotool", "getactivewindow", "getwindowgeometry"))
        desktop.run_command("xdotool", "key", "q")
        assert "livefaces enroll NAME" in wait_for_exit(process)
    assert not Path("gallery").exists()


def test_non_ascii_characters_render_as_distinct_glyphs():
    if find_missing_glyphs("李明ë"):
        pytest.skip("needs a font with Chinese glyphs")
    assert not np.array_equal(render_label("李", 20), render_label("明", 20))
    assert not np.array_equal(render_label("Zoë", 20), render_label("Zoe", 20))
