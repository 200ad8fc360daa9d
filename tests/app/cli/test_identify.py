"""Tests of `livefaces identify`: its results, errors, annotated photos and name suggestions for unknown faces."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from livefaces import read_photo
from livefaces.app import cli
from livefaces.outputs.drawing import NAMED_COLOUR, UNKNOWN_COLOUR
from tests.support.program import get_face_names, parse_result_lines, run_livefaces
from tests.support.scenes import ADA, render_ada_and_stranger, render_scene, render_single_face, save_photo


@pytest.fixture
def run_identify(gallery, monkeypatch, capsys):
    """Create a/p.png and b/p.png, and return a function that runs `identify` in-process and returns its output."""
    monkeypatch.setattr(cli, "_prepare_process", lambda: None)
    save_photo(Path("a/p.png"), render_ada_and_stranger(0))
    save_photo(Path("b/p.png"), render_single_face(ADA))

    def run_command(*args, expected_exit_code=0):
        assert cli.main(["identify", *args]) == expected_exit_code
        return capsys.readouterr()

    return run_command


def test_json_flag_prints_one_result_line_per_photo(shared_gallery, tmp_path):
    save_photo(tmp_path / "two.png", render_ada_and_stranger(0))
    save_photo(tmp_path / "wall.png", render_scene())
    identify_process = run_livefaces("identify", "--gallery", shared_gallery, "--json", "./two.png", "wall.png")
    two_face_result, no_face_result = parse_result_lines(identify_process.stdout)
    assert no_face_result == {"source": "wall.png", "frame": 0, "time": 0, "faces": []}
    assert two_face_result["source"] == "./two.png"
    assert get_face_names(two_face_result) == ["Ada", None]
    expected_face_keys = ["box", "track", "name", "nearest", "distance", "reconstruction_error", "rejected"]
    assert list(two_face_result["faces"][0]) == expected_face_keys


def test_identify_continues_after_unreadable_photos(shared_gallery, tmp_path):
    valid_png = save_photo(tmp_path / "good.png", render_single_face(ADA)).read_bytes()
    Path("half.png").write_bytes(valid_png[: len(valid_png) // 2])
    oversized_header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + valid_png[24:29]
    header_crc = struct.pack(">I", zlib.crc32(oversized_header))
    Path("huge.png").write_bytes(valid_png[:12] + oversized_header + header_crc + valid_png[33:])
    identify_process = run_livefaces(
        "identify", "--gallery", shared_gallery, "missing.png", "half.png", "huge.png", "good.png", expected_exit_code=1
    )
    assert identify_process.stdout == "good.png: Ada\n"
    assert identify_process.stderr.splitlines() == [
        "livefaces: missing.png: No such file or directory",
        "livefaces: half.png: the picture is damaged or cut short",
        "livefaces: huge.png: larger than the limit of 250 megapixels",
    ]


def test_output_option_draws_boxes_without_changing_stdout(run_identify):
    assert run_identify("a/p.png", "--output", "o.png").out == run_identify("a/p.png").out
    annotated_image = read_photo("o.png")
    for colour in NAMED_COLOUR, UNKNOWN_COLOUR:
        assert (annotated_image == colour).all(axis=2).sum() > 500


def test_duplicate_file_names_get_distinct_copies_despite_unreadable_photo(run_identify):
    Path("bad.jpg").write_text("no")
    run_identify("bad.jpg", "a", "b", "--output", "out", expected_exit_code=1)
    assert sorted(path.name for path in Path("out").iterdir()) == ["p.2.jpg", "p.jpg"]


@pytest.mark.parametrize(
    ("command_line", "expected_exit_code"),
    [("a/p.png --output a/p.png --overwrite", 2), ("a/p.png --output b/p.png", 1), ("a b --output o.png", 2)],
)
def test_invalid_output_path_fails_without_modifying_files(run_identify, command_line, expected_exit_code):
    initial_file_contents = {path: path.read_bytes() for path in Path().rglob("*.png")}
    captured_output = run_identify(*command_line.split(), expected_exit_code=expected_exit_code)
    assert len(captured_output.err.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().rglob("*.png")} == initial_file_contents


def test_blur_setting_applies_to_annotated_copy(run_identify):
    Path("config.yaml").write_text("blur: all")
    run_identify("b/p.png", "--output", "o.png")
    horizontal_gradients = np.diff(read_photo("o.png").astype(int), axis=1)
    assert np.abs(horizontal_gradients).max() < 10


def test_guess_is_printed_to_stderr_only(run_identify):
    (photo_result,) = parse_result_lines(run_identify("b/p.png", "--json").out)
    Path("config.yaml").write_text(f"max_distance: {photo_result['faces'][0]['distance'] - 0.01}")
    captured_output = run_identify("b/p.png")
    assert captured_output.out == f"{Path('b/p.png')}: Unknown\n"
    assert "somewhat like Ada" in captured_output.err
    assert "enroll" not in captured_output.err
