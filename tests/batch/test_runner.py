"""Test processing a batch of videos: its outputs, its worker processes, and resuming from a checkpoint."""

import csv
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from livefaces import Batch, Config, LivefacesError, Pipeline, workers
from livefaces.batch import video_job
from tests.support.program import parse_result_lines, read_line, run_livefaces, start_process

pytestmark = pytest.mark.usefixtures("video_directory")
SOURCE_PATHS = ["videos/a/cam.mp4", "videos/b/ada.mkv", "videos/b/cam.mp4"]
ANNOTATED_FILE_NAMES = ["a-cam.faces.mp4", "b-ada.faces.mp4", "b-cam.faces.mp4"]
OUTPUT_PATHS = {"results": "r.jsonl", "visits": "v.csv"}


def read_output_files():
    return [Path(path).read_bytes() for path in OUTPUT_PATHS.values()]


def list_working_directory():
    return sorted(path.name for path in Path().iterdir())


def list_checkpoint_directories():
    return list(Path().glob(".livefaces-unfinished-*"))


def run_and_interrupt(batch, pipeline):
    """Run `batch`, raising `KeyboardInterrupt` after the last video, so that every video is in the checkpoint."""

    def interrupt_after_last_video(video):
        if len(batch.videos) == len(batch.sources):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch.run(pipeline, interrupt_after_last_video)


@pytest.mark.slow
def test_process_command_clusters_strangers_across_videos(shared_gallery):
    stdout = run_livefaces("process", "videos", "--gallery", shared_gallery).stdout
    assert "Ada: 0:00.0-0:01.1" in stdout
    assert stdout.count("Unknown (Stranger 2): 0:00.0") == 2
    assert "Stranger 1 appears in 2 places: videos/a/cam.mp4 at 0:00.0, videos/b/cam.mp4 at 0:00.0" in stdout
    assert list_working_directory() == [*ANNOTATED_FILE_NAMES, "videos"]


def test_annotated_copy_is_replaced_only_with_overwrite(pipeline):
    Path("cam.faces.mp4").write_text("precious")
    with pytest.raises(LivefacesError, match="exists already"):
        Batch("videos/a", annotate=True)
    Batch("videos/a", annotate=True, overwrite=True).run(pipeline)
    assert b"ftyp" in Path("cam.faces.mp4").read_bytes()


def test_batch_continues_after_an_unexpected_exception_and_retries_that_video(pipeline, monkeypatch):
    original_on_frame = video_job.AppearanceCollector.on_frame

    def raise_in_one_video(collector, view):
        if view.origin.source == SOURCE_PATHS[1]:
            raise ValueError("injected")
        original_on_frame(collector, view)

    with monkeypatch.context() as patch:
        patch.setattr(video_job.AppearanceCollector, "on_frame", raise_in_one_video)
        processed_videos = Batch("videos", **OUTPUT_PATHS).run(pipeline)
    assert [video.frames for video in processed_videos] == [12, 0, 12]
    assert "ValueError: injected" in str(processed_videos[1].error)
    assert [video.is_resumed for video in Batch("videos", **OUTPUT_PATHS).run(pipeline)] == [True, False, True]


@pytest.mark.slow
def test_worker_count_is_capped_on_a_machine_with_many_cores(pipeline, monkeypatch):
    for copy_index in range(9):
        shutil.copy(SOURCE_PATHS[0], f"videos/{copy_index}.mp4")
    # The mock workers never become ready, so the test process runs every job.
    mock_worker_class = Mock(return_value=Mock(is_ready=False))
    monkeypatch.setattr(workers, "CPU_COUNT", 64)
    monkeypatch.setattr(workers, "Worker", mock_worker_class)
    monkeypatch.setattr(video_job, "MIN_BYTES_FOR_WORKERS", 0)
    progress_fractions = []
    processed_videos = Batch("videos").run(pipeline, on_progress=progress_fractions.append)
    assert mock_worker_class.call_count == 7
    assert [video.frames for video in processed_videos] == [12] * 12
    assert progress_fractions == sorted(progress_fractions)
    assert progress_fractions[-1] == 1


@pytest.mark.slow
def test_workers_match_in_process_output_and_a_crash_fails_only_one_video(pipeline, monkeypatch):
    Batch("videos", **OUTPUT_PATHS).run(pipeline)
    expected_file_contents = read_output_files()
    results_content, visit_log_content = expected_file_contents
    result_sources = [row["source"] for row in parse_result_lines(results_content.decode())]
    assert result_sources == [source for source in SOURCE_PATHS for _ in range(12)]
    visit_rows = list(csv.reader(visit_log_content.decode("utf-8-sig").splitlines()))
    assert sorted((row[0], row[-1]) for row in visit_rows) == [
        ("Ada", ""),
        *[("Unknown", stranger_number) for stranger_number in "1122"],
        ("name", "stranger"),
    ]

    original_run_job = workers.Worker.run_job
    initial_child_processes = psutil.Process().children()
    crashed_sources = []
    monkeypatch.setattr(workers, "CPU_COUNT", 2)
    monkeypatch.setattr(video_job, "MIN_BYTES_FOR_WORKERS", 0)

    def kill_worker_and_run_job(worker, video, on_progress):
        (worker_process,) = set(psutil.Process().children()) - set(initial_child_processes)
        worker_process.kill()
        crashed_sources.append(video.source)
        return original_run_job(worker, video, on_progress)

    Batch("videos", **OUTPUT_PATHS, overwrite=True).run(pipeline)
    assert read_output_files() == expected_file_contents

    with monkeypatch.context() as patch:
        patch.setattr(workers.Worker, "run_job", kill_worker_and_run_job)
        processed_videos = Batch("videos", **OUTPUT_PATHS, overwrite=True).run(pipeline)
    assert len(crashed_sources) == 1
    assert [video.source for video in processed_videos if "ended abruptly" in str(video.error)] == crashed_sources

    processed_videos = Batch("videos", **OUTPUT_PATHS).run(pipeline)
    assert [video.source for video in processed_videos if not video.is_resumed] == crashed_sources
    assert read_output_files() == expected_file_contents
    assert psutil.Process().children() == initial_child_processes


@pytest.mark.parametrize("report", [None, "report"])
@pytest.mark.slow
def test_resumed_output_is_identical_and_checkpoint_stores_faces_only_for_a_report(pipeline, report):
    def read_outputs_and_report():
        return [*read_output_files(), *map(Path.read_bytes, Path().glob("report/*"))]

    Batch("videos", **OUTPUT_PATHS, report=report).run(pipeline)
    expected_file_contents = read_outputs_and_report()
    shutil.rmtree("report", ignore_errors=True)

    run_and_interrupt(Batch("videos", **OUTPUT_PATHS, report=report, overwrite=True), pipeline)
    (checkpoint_directory,) = list_checkpoint_directories()
    largest_checkpoint_file_bytes = max(
        path.stat().st_size for path in checkpoint_directory.iterdir() if path.suffix != ".jsonl"
    )
    assert (largest_checkpoint_file_bytes > 1500) == bool(report)  # a stored face image or embedding takes several KB
    assert checkpoint_directory.stat().st_mode & 0o077 == 0

    assert all(video.is_resumed for video in Batch("videos", **OUTPUT_PATHS, report=report).run(pipeline))
    assert read_outputs_and_report() == expected_file_contents
    assert not list_checkpoint_directories()
    with pytest.raises(LivefacesError, match="exists already"):
        Batch("videos", **OUTPUT_PATHS)


@pytest.mark.slow
def test_checkpoint_is_invalidated_by_a_changed_source_config_or_gallery(gallery):
    def run_and_get_resumed_flags(config=None):
        batch = Batch("videos", visits="v.csv")
        run_and_interrupt(batch, Pipeline.from_gallery(gallery, config))
        return [video.is_resumed for video in batch.videos]

    run_and_get_resumed_flags()
    shutil.copy(SOURCE_PATHS[2], SOURCE_PATHS[0])
    assert run_and_get_resumed_flags() == [False, True, True]
    assert not any(run_and_get_resumed_flags(Config(strictness="strict")))
    shutil.rmtree(gallery / "Ben")
    assert not any(run_and_get_resumed_flags(Config(strictness="strict")))


def test_resuming_does_not_overwrite_an_output_that_the_user_modified(pipeline):
    run_and_interrupt(Batch("videos", visits="v.csv"), pipeline)
    with Path("v.csv").open("a") as file:
        file.write("my notes")
    with pytest.raises(LivefacesError, match="exists already"):
        Batch("videos", visits="v.csv")


def test_concurrent_run_of_the_same_batch_is_rejected(pipeline):
    def run_same_batch(video):
        Batch("videos", visits="v.csv").run(pipeline)

    with pytest.raises(LivefacesError, match="another livefaces"):
        Batch("videos", visits="v.csv").run(pipeline, run_same_batch)


SCRIPT_WITHOUT_MAIN_GUARD = """
import signal, sys, time, livefaces
from livefaces import workers
from livefaces.batch import video_job
video_job.MIN_BYTES_FOR_WORKERS = 0
workers.CPU_COUNT = 2
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIGINT as ignored.
batch = livefaces.Batch("videos", annotate=True)
def block_after_first_video(video):
    if len(batch.videos) == 1:
        print("one is done", flush=True)
        for _ in range(600):
            time.sleep(0.1)
try:
    batch.run(livefaces.Pipeline.from_gallery(sys.argv[1]), block_after_first_video)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_batch_stopped_by_a_signal_leaves_no_worker_and_can_be_resumed(shared_gallery, pipeline, signal_number):
    Path("program.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    expected_stdout = "interrupted\n" if signal_number == signal.SIGINT else ""
    with start_process([sys.executable, "program.py", shared_gallery]) as process:
        assert read_line(process.stdout) == "one is done\n"
        process.send_signal(signal_number)
        # Workers inherit the stderr pipe, so `communicate` also waits for them to exit.
        assert process.communicate(timeout=30) == (expected_stdout, "")
    processed_videos = Batch("videos", annotate=True).run(pipeline)
    assert any(video.is_resumed for video in processed_videos)
    assert not any(video.error for video in processed_videos)
    assert list_working_directory() == [*ANNOTATED_FILE_NAMES, "program.py", "videos"]
