import os
import shutil
from pathlib import Path

import cv2
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from livefaces import Config, Pipeline, pretrained
from livefaces.gallery.trainer import Trainer
from tests.support.program import read_line, run_livefaces, start_process
from tests.support.scenes import ADA, BEN, render_ada_and_stranger, save_clip, save_photo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
cv2.setNumThreads(1)  # one OpenCV thread, because pytest-xdist already runs one worker on each core
threadpool_limits(1)


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_gallery(tmp_path_factory):
    """Return the directory of a shared gallery of Ada and Ben, which tests must not modify."""
    gallery_directory = tmp_path_factory.mktemp("known")
    for name, person in ("Ada", ADA), ("Ben", BEN):
        for photo_index, image in enumerate(pretrained.load_orl_photos(person)[:5]):
            save_photo(gallery_directory / name / f"{photo_index}.png", image)
    return gallery_directory


@pytest.fixture
def gallery(shared_gallery, tmp_path):
    """Return a writable copy of the shared gallery, at the default gallery path."""
    return shutil.copytree(shared_gallery, tmp_path / "gallery", ignore=shutil.ignore_patterns(".history", ".serve"))


@pytest.fixture(scope="session")
def recogniser(shared_gallery):
    return Trainer(Config(gallery=str(shared_gallery))).refresh_recogniser()


@pytest.fixture
def pipeline(recogniser):
    return Pipeline(recogniser)


@pytest.fixture(scope="session")
def clip_path(tmp_path_factory):
    """Return the path of a 3-second video of Ada and a stranger."""
    return save_clip(tmp_path_factory.mktemp("clips") / "pair.mp4", render_ada_and_stranger, 3)


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of the real test data, or skip the test if LIVEFACES_DATA is not set."""
    if "LIVEFACES_DATA" not in os.environ:
        pytest.skip("needs real faces and videos: set LIVEFACES_DATA to their directory")
    return Path(os.environ["LIVEFACES_DATA"]).resolve()


@pytest.fixture(scope="session")
def talker_gallery(data_directory, tmp_path_factory):
    """Return the directory of a gallery of two people, t01 and t02, each enrolled from a real video of them talking."""
    gallery_directory = tmp_path_factory.mktemp("talkers")
    for name in "t01", "t02":
        run_livefaces(
            "enroll",
            name,
            data_directory / "video/talkers" / name / "1.mp4",
            "--gallery",
            gallery_directory,
            cwd=gallery_directory,
        )
    return gallery_directory


@pytest.fixture(scope="session")
def x_display():
    """Start a virtual X server with a window manager, and yield its DISPLAY value."""
    if missing_tools := [tool for tool in ("Xvfb", "xdotool", "openbox", "wmctrl") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing_tools)}")
    with start_process(["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1280x800x24"]) as x_server:
        display_name = ":" + read_line(x_server.stdout).strip()
        with start_process(["openbox", "--startup", "echo"], DISPLAY=display_name) as window_manager:
            read_line(window_manager.stdout)
            yield display_name
        x_server.terminate()  # SIGTERM lets Xvfb remove its lock file
        x_server.wait(10)
