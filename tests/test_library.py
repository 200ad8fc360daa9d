"""Tests of the public Python API, including the examples in docs/python.md."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livefaces
from livefaces import Config, Frame, LivefacesError, Pipeline, Session
from tests.support.scenes import ADA, CY, render_ada_and_stranger, render_single_face, save_clip, save_photo

PYTHON_PAGE_TEXT = (Path(__file__).parent.parent / "docs/python.md").read_text("utf-8")
EXAMPLES_BY_HEADING = dict(re.findall(r"### ([^\n]+)\n\n```python\n(.*?)```", PYTHON_PAGE_TEXT, re.DOTALL))


@pytest.fixture
def run_example(gallery, monkeypatch, capsys):
    """Return a function that runs the docs/python.md example under a given heading and returns its output lines."""

    def run_script(heading, *arguments):
        Path("example.py").write_text(EXAMPLES_BY_HEADING[heading])
        monkeypatch.setattr(sys, "argv", ["example.py", *map(str, arguments)])
        runpy.run_path("example.py")
        return capsys.readouterr().out.splitlines()

    return run_script


@pytest.mark.slow
def test_greeter_example_greets_enrolled_person_once(run_example):
    video_path = save_clip(Path("door.mp4"), render_ada_and_stranger, 1)
    assert run_example("A door greeter", video_path) == ["Hello, Ada!"]


def test_array_enrolment_example_saves_samples(run_example):
    photo_paths = [
        save_photo(Path(f"{photo_index}.png"), render_single_face(CY, photo_index)) for photo_index in (0, 1, 5)
    ]
    assert run_example("Enrolling from arrays", "Cy", *photo_paths) == ["Saved 3 samples of Cy"]


def test_video_example_prints_visits(run_example, clip_path):
    output_lines = run_example("Who is in a video", clip_path)
    assert sorted(output_lines) == ["Ada from 0.0 s to 3.0 s", "Unknown from 0.0 s to 3.0 s"]


def test_all_exported_names_can_be_imported():
    assert all(hasattr(livefaces, name) for name in livefaces.__all__)


def test_pipeline_recognises_faces_in_every_frame(shared_gallery, clip_path):
    pipeline = Pipeline.from_gallery(shared_gallery)
    with livefaces.open_video(clip_path) as video:
        names_per_frame = [{face.name for face in pipeline.process(frame)} for frame in video]
    assert names_per_frame == [{"Ada", None}] * 75


def test_read_photo_applies_exif_orientation_and_converts_16_bit_depth():
    grey_image = render_single_face(ADA)[..., 0]
    exif = Image.Exif()
    exif[0x0112] = 6  # EXIF Orientation tag: rotate 90 degrees clockwise to display
    Image.fromarray(np.rot90(grey_image)).save("sideways.png", exif=exif)
    Image.fromarray(grey_image.astype(np.uint16) * 257).save("deep.png")
    assert np.array_equal(livefaces.read_photo("sideways.png")[..., 0], grey_image)
    assert np.corrcoef(livefaces.read_photo("deep.png")[..., 0].ravel(), grey_image.ravel())[0, 1] > 0.999


def test_config_converts_int_camera_and_path_gallery_to_strings():
    assert Config(camera=0, gallery=Path("g")) == Config(camera="0", gallery="g")


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda pipeline: Pipeline.from_gallery("typo"),
        lambda pipeline: livefaces.load_config("typo.yaml"),
        lambda pipeline: livefaces.VisitLog("typo/v.csv"),
        lambda pipeline: livefaces.Webhook("example.invalid"),
        lambda pipeline: pipeline.identify(None),
        lambda pipeline: pipeline.identify("photo.jpg"),
        lambda pipeline: pipeline.identify(np.zeros((90, 90, 3))),
        lambda pipeline: pipeline.identify(np.zeros((3, 90, 90), np.uint8)),
        lambda pipeline: Frame.of(np.zeros((0, 90), np.uint8)),
        lambda pipeline: pipeline.process(render_single_face(ADA)),
        lambda pipeline: Session("hall.mp4", pipeline).run(),
    ],
)
def test_invalid_argument_raises_livefaces_error(pipeline, invalid_call):
    with pytest.raises(LivefacesError):
        invalid_call(pipeline)


def test_default_timestamps_keep_track_id_and_repeated_timestamp_logs_warning(pipeline, caplog):
    track_ids = {face.track for _ in range(5) for face in pipeline.process(Frame.of(render_single_face(ADA)))}
    assert track_ids == {1}
    assert not caplog.messages
    for _ in range(2):
        pipeline.process(Frame.of(render_single_face(ADA), 0, 0))
    assert "needs it to rise" in caplog.text
