"""`livefaces doctor`: checks the installation, cameras, display and gallery, and says how to fix each problem."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata
from itertools import islice
from typing import Literal, NamedTuple

lazy import cv2

from livefaces.app.cli.terminal import replace_control_characters, show_progress
from livefaces.config import Config
from livefaces.errors import LivefacesError, SourceError, format_count, format_error
lazy from livefaces.app.window.display import get_display_driver
lazy from livefaces.gallery.trainer import Trainer
lazy from livefaces.media.camera import CameraOpenError, is_camera, read_camera_frames, request_camera_permission
lazy from livefaces.media.transforms import FrameTransform
lazy from livefaces.outputs.fonts import find_missing_glyphs
lazy from livefaces.visits.history import History

CAMERA_PROBE_COUNT = 6  # camera indices 0 to 5 are probed
TIMED_FRAME_COUNT = 10  # the number of frame intervals over which a camera's frame rate is measured
STALE_FRAME_COUNT = 2  # a camera's first frames come from its buffer, so they are not timed
MIN_PYAV_MAJOR_VERSION = 19
MIN_OPENCV_VERSION = (5, 1)
OPENCV_DISTRIBUTIONS = (
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
# The OpenCV pip packages share files, so uninstalling only one of them breaks the others.
UNINSTALL_COMMAND = f"pip uninstall -y {' '.join(OPENCV_DISTRIBUTIONS)}"
REINSTALL_COMMAND = f"{UNINSTALL_COMMAND} && pip install opencv-contrib-python"


class CheckResult(NamedTuple):
    """One line of the diagnostic report."""

    status: Literal["ok", "note", "PROBLEM"]
    component: str
    message: str


def run_doctor(args: Namespace, config: Config) -> int:
    has_problem = False
    for status, component, message in _run_checks(config):
        print(replace_control_characters(f"{status:8} {component + ':':9} {message}"), flush=True)
        has_problem |= status == "PROBLEM"
    return int(has_problem)


def _run_checks(config: Config) -> Iterator[CheckResult]:
    if library_error := check_libraries():  # the remaining checks need OpenCV and PyAV
        yield CheckResult("PROBLEM", "Install", library_error)
        return
    yield _check_opencv_distributions()
    yield from _check_cameras(config)
    if driver := get_display_driver():
        yield CheckResult("ok", "Display", driver)
    else:
        yield CheckResult("note", "Display", "none; use `livefaces serve`, or `livefaces watch --no-window`")
    for component, check_component in ("Gallery", _check_gallery), ("History", _check_history):
        try:
            yield from check_component(config)
        except (LivefacesError, OSError) as error:
            yield CheckResult("PROBLEM", component, format_error(error))


def check_libraries() -> str | None:
    """Return an error message with a repair command if OpenCV or PyAV is unusable. Every command calls this first."""
    # An outdated PyAV indicates a `git pull` without a reinstall, which leaves every dependency outdated.
    pyav_major_versions = (int(pyav.version.partition(".")[0]) for pyav in metadata.distributions(name="av"))
    if any(major_version < MIN_PYAV_MAJOR_VERSION for major_version in pyav_major_versions):
        return f"the libraries are from an older release. In the checkout, run: {UNINSTALL_COMMAND} && pip install -e ."
    try:
        opencv_version = (cv2.getVersionMajor(), cv2.getVersionMinor())
    except (ImportError, AttributeError) as error:
        if "libGL" in str(error) or "libg" in str(error):
            return f"OpenCV needs system libraries ({error}). On Debian or Ubuntu: apt install libgl1 libglib2.0-0"
        return f"OpenCV does not load ({error}). Run: {REINSTALL_COMMAND}"
    if opencv_version < MIN_OPENCV_VERSION or not hasattr(cv2, "CascadeClassifier"):
        return f"OpenCV {cv2.__version__} is not a contrib build of 5.1 or later. Run: {REINSTALL_COMMAND}"
    return None


def _check_history(config: Config) -> Iterator[CheckResult]:
    """Check the integrity of the history database, if it exists."""
    history = History(config)
    if history.path.exists():
        history.check_integrity()
        yield CheckResult("ok", "History", str(history.path))


def _check_opencv_distributions() -> CheckResult:
    """Check that at most one of `OPENCV_DISTRIBUTIONS` is installed."""
    installed_distributions = [name for name in OPENCV_DISTRIBUTIONS if any(metadata.distributions(name=name))]
    if len(installed_distributions) > 1:
        message = f"{' and '.join(installed_distributions)} overwrite each other. Run: {REINSTALL_COMMAND}"
        return CheckResult("PROBLEM", "OpenCV", message)
    opencv_origin = installed_distributions[0] if installed_distributions else "the system"
    return CheckResult("ok", "OpenCV", f"{cv2.__version__} with Haar cascades, from {opencv_origin}")


def _check_cameras(config: Config) -> Iterator[CheckResult]:
    """Check the first `CAMERA_PROBE_COUNT` camera indices and every local camera in `config`."""
    request_camera_permission("0", wait=True)
    configured_sizes = {camera.source: camera.size for camera in config.resolve_cameras()}
    camera_sources = dict.fromkeys([*map(str, range(CAMERA_PROBE_COUNT)), *filter(is_camera, configured_sizes)])
    camera_count = 0
    for source in camera_sources:
        try:
            capture_mode = _measure_capture_mode(source, configured_sizes.get(source, config.size))
            yield CheckResult("ok", f"Camera {source}", capture_mode)
        except CameraOpenError:
            continue
        except SourceError as error:
            yield CheckResult("PROBLEM" if source in configured_sizes else "note", f"Camera {source}", str(error))
        camera_count += 1
    if not camera_count:
        message = "none found; check the system's camera permission, or use a stream or a file"
        yield CheckResult("note", "Cameras", message)


def _measure_capture_mode(source: str, requested_size: str | None) -> str:
    """Return the resolution and frame rate of camera `source`, measured because drivers often misreport them."""
    capture_size = FrameTransform.from_settings(0, 1, requested_size).size
    with closing(read_camera_frames(source, capture_size)) as frames:
        first_frame, *_, last_frame = islice(frames, STALE_FRAME_COUNT, STALE_FRAME_COUNT + TIMED_FRAME_COUNT + 1)
    height, width = last_frame.grey.shape
    frame_rate = TIMED_FRAME_COUNT / max(last_frame.time - first_frame.time, 1e-3)
    return f"{width}x{height}, {frame_rate:.0f} frames a second"


def _check_gallery(config: Config) -> Iterator[CheckResult]:
    """Check that the gallery is writable, that everyone has usable samples, and that the fonts cover every name."""
    trainer = Trainer(config, show_progress)
    person_summaries = trainer.list_people()
    gallery_root = trainer.gallery.root
    sample_count = sum(person.usable for person in person_summaries)
    gallery_size_text = (
        f"{format_count(len(person_summaries), 'person', 'people')}, {format_count(sample_count, 'sample')}"
    )
    yield CheckResult("ok" if person_summaries else "note", "Gallery", f"{gallery_root}: {gallery_size_text}")
    if gallery_root.exists() and not os.access(gallery_root, os.W_OK):
        yield CheckResult("note", "Gallery", "read-only: it recognises, but nobody can be enrolled")
    if warning_count := sum(bool(warning) for person in person_summaries for warning in person.pictures.values()):
        message = f"{format_count(warning_count, 'picture')} unusable or doubtful; see `livefaces people`"
        yield CheckResult("note", "Gallery", message)
    for person in person_summaries:
        if not person.usable:
            yield CheckResult("PROBLEM", "Gallery", f"{person.name} has no usable picture, so is never recognised")
    yield from _check_fonts([person.name for person in person_summaries])


def _check_fonts(names: list[str]) -> Iterator[CheckResult]:
    """Check that the installed fonts have a glyph for every character in `names`."""
    missing_glyphs_by_name = {name: glyphs for name in names if (glyphs := find_missing_glyphs(name))}
    for name, missing_glyphs in missing_glyphs_by_name.items():
        message = f"no font has {missing_glyphs}, for {name}; install one, such as Noto Sans (fonts-noto)"
        yield CheckResult("PROBLEM", "Fonts", message)
    if not missing_glyphs_by_name:
        yield CheckResult("ok", "Fonts", "every name can be drawn")
