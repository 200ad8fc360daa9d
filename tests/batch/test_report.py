"""Test the HTML report of a batch, and the enrolment of its unknown people with `Report.name`."""

import base64
import html
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import msgspec
import pytest

from livefaces import Batch, LivefacesError, People, Report
from livefaces.batch.report import REPORT_DATA_PATTERN
from tests.support.program import build_environment, wait_until
from tests.support.scenes import ADA, render_scene, render_single_face, save_clip

pytestmark = pytest.mark.usefixtures("video_directory")
# A file name that needs escaping in HTML, in a URL and in a shell.
SPECIAL_CHARACTERS_NAME = 'it\'s <b>"50%" #1? & $(touch x) é'


def read_card_labels(report_directory):
    page_html = Path(report_directory, "index.html").read_text()
    return re.findall(r'id="p\d+".*?<bdi>(.*?)</bdi>', page_html, re.DOTALL)


def read_name_commands(report_directory):
    page_html = Path(report_directory, "index.html").read_text()
    return list(map(html.unescape, re.findall("<code>(.*?)</code>", page_html)))


@pytest.mark.slow
def test_name_command_from_the_page_works_from_any_directory(gallery):
    people = People(gallery)
    report_directory = Path(SPECIAL_CHARACTERS_NAME)
    Batch("videos", report=SPECIAL_CHARACTERS_NAME).run(people)
    assert read_card_labels(report_directory) == ["Ada", "Stranger 1", "Stranger 2"]
    assert {path.stat().st_mode & 0o077 for path in (report_directory, *report_directory.iterdir())} == {0}
    enrol_shell_command = f"{sys.executable} -m " + read_name_commands(report_directory)[1].replace("NAME", "Cy & <i>")
    subprocess.run(enrol_shell_command, shell=True, check=True, cwd="videos", env=build_environment(), timeout=60)
    assert read_card_labels(report_directory) == ["Cy &amp; &lt;i&gt;", "Ada", "Stranger 1"]
    assert not Path("videos/x").exists()
    people.refresh_recogniser()
    (video,) = Batch("videos/b/cam.mp4").run(people)
    assert {visit.name for visit in video.visits} == {"Cy & <i>", None}


@pytest.mark.slow
def test_naming_requires_confirmation_for_a_mismatch_and_rejects_stale_input(gallery):
    people = People(gallery)
    report = Report("report")
    Batch("videos", report="report").run(people)
    stranger_key = read_name_commands("report")[0].split()[-2]
    confirmation_question = report.name(stranger_key, "Ada", people).question
    assert "like" in confirmation_question.text
    assert read_card_labels("report") == ["Ada", "Stranger 1", "Stranger 2"]

    Batch("videos/b", report="report", overwrite=True).run(people)  # renumbers the report's strangers
    with pytest.raises(LivefacesError, match="reload the page"):
        report.name(stranger_key, "Dee", people)
    shutil.copy("videos/a/cam.mp4", "videos/b/cam.mp4")
    with pytest.raises(LivefacesError, match="has changed"):
        report.name(2, "Dee", people)
    with pytest.raises(LivefacesError, match="is not a report"):
        Report("videos").name(1, "Dee", people)
    assert [person.name for person in people.list()] == ["Ada", "Ben"]


@pytest.mark.slow
def test_naming_a_stranger_again_moves_their_samples(gallery):
    def count_samples():
        return {person.name: len(person.pictures) for person in people.list()}

    people = People(gallery)
    report = Report("report")
    Batch("videos", report="report").run(people)
    initial_sample_counts = count_samples()
    added_sample_count = report.name(1, "Dea", people).added
    assert report.name(1, "dee", people).notes == [f"Moved {added_sample_count} samples from Dea to dee"]
    report.name(1, "Dee", people)
    assert count_samples() == initial_sample_counts | {"Dee": added_sample_count}
    assert sorted(read_card_labels("report")) == ["Ada", "Dee", "Stranger 2"]

    confirmation_question = report.name(1, "Ben", people).question
    assert count_samples() == initial_sample_counts | {"Dee": added_sample_count}
    people.answer(confirmation_question.id)
    assert count_samples() == initial_sample_counts | {"Ben": initial_sample_counts["Ben"] + added_sample_count}

    people.rename("Ben", "Benjamin")
    assert report.name(1, "Dee", people).question is None
    assert count_samples() == {
        "Ada": initial_sample_counts["Ada"],
        "Benjamin": initial_sample_counts["Ben"],
        "Dee": added_sample_count,
    }
    assert sorted(read_card_labels("report")) == ["Ada", "Dee", "Stranger 2"]

    people.undo_change()
    assert sorted(read_card_labels("report")) == ["Ada", "Benjamin", "Stranger 2"]
    people.undo_change(people.list_changes()[-1].id)
    assert count_samples() == {"Ada": initial_sample_counts["Ada"], "Benjamin": initial_sample_counts["Ben"]}
    assert sorted(read_card_labels("report")) == ["Ada", "Stranger 1", "Stranger 2"]


def test_report_with_only_the_fields_of_version_0_3_is_loaded(gallery):
    people = People(gallery)
    page_path = Path("report/index.html")
    Batch("videos", report="report").run(people)
    base64_report_data = REPORT_DATA_PATTERN.search(page_path.read_bytes())[1]
    report_data = msgspec.msgpack.decode(base64.b64decode(base64_report_data))
    legacy_video_keys = "path", "label", "duration", "problem", "appearances", "portraits"
    legacy_report_data = {field_name: report_data[field_name] for field_name in ("gallery", "rotate", "stretch")}
    legacy_report_data["films"] = [
        {field_name: video[field_name] for field_name in legacy_video_keys} for video in report_data["films"]
    ]
    base64_legacy_data = base64.b64encode(msgspec.msgpack.encode(legacy_report_data))
    page_path.write_bytes(page_path.read_bytes().replace(base64_report_data, base64_legacy_data))
    assert Report("report").name(1, "Dee", people).added
    assert "Dee" in read_card_labels("report")


@pytest.mark.slow
def test_concurrent_naming_saves_both_names_to_the_page(gallery, monkeypatch):
    Batch("videos", report="report").run(People(gallery))
    original_save_page = Report.save_page
    save_barrier = Barrier(2)

    def save_after_both_threads_load(report, report_data):
        # With correct locking the barrier times out, because the second thread is blocked on the report's lock.
        with suppress(BrokenBarrierError):
            save_barrier.wait(timeout=1.5)
        original_save_page(report, report_data)

    monkeypatch.setattr(Report, "save_page", save_after_both_threads_load)
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda number, name: Report("report").name(number, name, People(gallery)), (1, 2), "XY"))
    assert sorted(read_card_labels("report")) == ["Ada", "X", "Y"]


def test_killed_save_leaves_a_visible_temporary_file_that_the_next_save_deletes(pipeline, monkeypatch):
    def list_files_with_portraits():
        return [path.name for path in Path("report").iterdir() if b"image/jpeg" in path.read_bytes()]

    # Copy the report directory just before the page's atomic rename, to get the files that a SIGKILL would leave.
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda file_descriptor: shutil.copytree("report", "killed"))
        Batch("videos/a/cam.mp4", report="report").run(pipeline)
    shutil.rmtree("report")
    Path("killed").rename("report")
    assert list_files_with_portraits() == ["index.html.unfinished"]
    Batch("videos/a/cam.mp4", report="report").run(pipeline)
    assert list_files_with_portraits() == ["index.html"]


@pytest.mark.slow
def test_timeline_link_opens_the_video_at_the_start_of_the_visit(pipeline):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium_path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    file_name = os.fsdecode(SPECIAL_CHARACTERS_NAME.encode() + b"\xff.mkv")
    save_clip(Path(file_name), lambda time: render_single_face(ADA) if time > 2 else render_scene(), 4, frame_rate=5)
    (video,) = Batch(file_name, report="report").run(pipeline)
    with playwright.sync_playwright() as playwright_driver:
        page = playwright_driver.chromium.launch(executable_path=chromium_path).new_page()
        page.goto(Path("report/index.html").absolute().as_uri())
        assert page.inner_text(".video h3") == SPECIAL_CHARACTERS_NAME + "\ufffd.mkv"
        page.evaluate("video.autoplay = false")
        page.click(".bar a")
        wait_until(lambda: page.evaluate("video.readyState > 1"))
        assert page.evaluate("video.currentTime") == pytest.approx(video.visits[0].start)
        assert video.visits[0].start > 2


def test_python_example_in_the_video_docs_runs(gallery, capsys):
    Path("videos").rename("recordings")
    docs_page_text = (Path(__file__).parents[2] / "docs/videos.md").read_text("utf-8")
    exec(re.search("```python(.*?)```", docs_page_text, re.DOTALL)[1], {})
    first_stranger_line, _, outcome_line = capsys.readouterr().out.splitlines()
    assert first_stranger_line == "Stranger 1: [('recordings/a/cam.mp4', 0.0), ('recordings/b/cam.mp4', 0.0)]"
    assert outcome_line.endswith(" of Dee")
