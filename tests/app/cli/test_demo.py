"""Tests of the `livefaces demo` command on a machine without a display."""

from pathlib import Path

import pytest

from livefaces.app.cli.demo import enrol_demo_people
from livefaces.gallery.storage import Gallery
from tests.support.program import run_livefaces


@pytest.mark.slow
def test_demo_recognises_enrolled_people_despite_user_settings_and_stale_gallery():
    Path("config.yaml").write_text("rotate: 90\nstretch: 3\nsmallest_face: 0.5\nmax_distance: 0\nblur: all\n")
    demo_gallery = Gallery(Path("kept"))
    enrol_demo_people(demo_gallery)  # simulates a gallery left by an earlier run of the demo
    demo_gallery.remove_person("ORL 5")
    demo_process = run_livefaces("demo", "--gallery", "kept")
    timeline_entries = [line.split("  ")[-1] for line in demo_process.stdout.splitlines()[1:]]
    expected_labels = ["ORL 13", "ORL 26", "ORL 5", "Unknown (Stranger 1)"]
    assert sorted(timeline_entries) == [f"{label}: 0:00.0-0:10.0" for label in expected_labels]
    assert "Saved livefaces-demo.mp4" in demo_process.stderr
    assert [len(sample_paths) for sample_paths in Gallery(Path("kept")).list_samples().values()] == [5, 5, 5]


@pytest.mark.slow
def test_demo_writes_video_and_figure_and_suggests_working_explain_command():
    demo_process = run_livefaces("demo")
    assert "ORL 5: " in demo_process.stdout
    assert demo_process.stderr.endswith("livefaces enroll NAME\n")
    assert {path.name for path in Path().iterdir()} == {"livefaces-demo", "livefaces-demo.mp4", "livefaces-demo.png"}
    suggested_command = demo_process.stderr.splitlines()[-2].partition(": livefaces ")[2]
    assert run_livefaces(*suggested_command.split()).stdout.startswith("ORL 5: ")


@pytest.mark.parametrize("directory", ["gallery", "gallery/demo", "configured", "link", "other", "mine", "strangers"])
def test_demo_rejects_user_gallery(run_failing_command, directory):
    Path("config.yaml").write_text("gallery: configured")
    Path("other.yaml").write_text("gallery: other")
    Path("link").symlink_to("configured")
    Path("mine/Ada").mkdir(parents=True)
    Path("strangers/.strangers/1").mkdir(parents=True)
    Path("strangers/.strangers/1/1.jpg").touch()
    paths_before = set(Path().rglob("*"))
    assert "your own people" in run_failing_command("demo", "--gallery", directory, "--config", "other.yaml")
    assert set(Path().rglob("*")) == paths_before
