"""End-to-end tests of `livefaces watch --no-window` on a loopback MJPEG stream."""

import signal
import time
from pathlib import Path

import pytest

from livefaces import open_video
from tests.support.loopback import MjpegCamera, WebhookReceiver
from tests.support.program import (
    parse_result_lines,
    read_latest_names,
    read_line,
    run_livefaces,
    start_livefaces,
    wait_for_exit,
    wait_until,
)
from tests.support.scenes import STRANGER, render_ada_and_stranger, render_scene, render_single_face, save_photo

RESULTS_PATH = Path("r.jsonl")


@pytest.mark.slow
def test_watch_writes_outputs_and_posts_webhooks_until_sigint(shared_gallery):
    with MjpegCamera(render_ada_and_stranger) as camera, WebhookReceiver() as webhook_receiver:
        Path("config.yaml").write_text(f"webhook: {webhook_receiver.address}\nvisit_gap: 0.5")
        url_with_password = camera.address.replace("//", "//me:hunter2@")
        output_options = ["--results", RESULTS_PATH, "--visits", "v.csv", "--output", "o.mp4"]
        with start_livefaces(
            "watch", url_with_password, "--no-window", "--gallery", shared_gallery, *output_options
        ) as process:
            wait_until(lambda: len(webhook_receiver.events) == 2)
            assert read_latest_names(RESULTS_PATH) == ["Ada", None]
            camera.script = lambda time: render_scene()
            # `watch` must write the ended visits to the CSV file while it is still running.
            wait_until(lambda: len(Path("v.csv").read_text().splitlines()) == 3)
            process.send_signal(signal.SIGINT)
            stderr = wait_for_exit(process)
    assert sorted((event["event"], event["name"] or "") for event in webhook_receiver.events) == [
        ("arrive", ""),
        ("arrive", "Ada"),
        ("leave", ""),
        ("leave", "Ada"),
    ]
    assert "hunter2" not in stderr + RESULTS_PATH.read_text() + Path("v.csv").read_text() + str(webhook_receiver.events)
    last_result_time = parse_result_lines(RESULTS_PATH.read_text())[-1]["time"]
    with open_video("o.mp4") as video:
        assert list(video)[-1].time == pytest.approx(last_result_time, abs=0.5)


@pytest.mark.parametrize("failure_mode", ["off", "stall"])
@pytest.mark.slow
def test_watch_reports_stream_failure_and_reconnects(shared_gallery, failure_mode):
    watch_options = ["--no-window", "--gallery", shared_gallery, "--results", RESULTS_PATH]
    with (
        MjpegCamera(render_ada_and_stranger) as camera,
        start_livefaces("watch", camera.address, *watch_options) as process,
    ):
        wait_until(lambda: read_latest_names(RESULTS_PATH))
        camera.mode = failure_mode
        assert "no picture, reconnecting" in read_line(process.stderr)
        results_at_failure = RESULTS_PATH.read_text()
        time.sleep(0.3)
        assert RESULTS_PATH.read_text() == results_at_failure  # the last frame must not be processed again
        camera.mode = "on"
        assert "the picture is back" in read_line(process.stderr)
        wait_until(
            lambda: RESULTS_PATH.read_text() != results_at_failure and read_latest_names(RESULTS_PATH) == ["Ada", None]
        )


@pytest.mark.slow
def test_sigint_stops_watch_on_stalled_stream(shared_gallery):
    with (
        MjpegCamera(render_ada_and_stranger) as camera,
        start_livefaces("watch", camera.address, "--no-window", "--gallery", shared_gallery) as process,
    ):
        assert "Ada arrived" in read_line(process.stdout)
        camera.mode = "stall"
        assert "no picture" in read_line(process.stderr)
        process.send_signal(signal.SIGINT)
        assert wait_for_exit(process) == ""


@pytest.mark.slow
def test_running_watch_reloads_gallery_after_concurrent_enrolments_and_removal(gallery, tmp_path):
    photo_paths = [
        save_photo(tmp_path / f"{photo_index}.png", render_single_face(STRANGER, photo_index))
        for photo_index in (0, 1, 3, 4)
    ]
    with (
        MjpegCamera(lambda time: render_single_face(STRANGER)) as camera,
        start_livefaces("watch", camera.address, "--no-window", "--results", RESULTS_PATH),
    ):
        wait_until(lambda: read_latest_names(RESULTS_PATH) == [None])
        with (
            start_livefaces("enroll", "Cy", *photo_paths[:2]) as first_enrol_process,
            start_livefaces("enroll", "Cy", *photo_paths[2:]) as second_enrol_process,
        ):
            wait_for_exit(first_enrol_process)
            wait_for_exit(second_enrol_process)
        wait_until(lambda: read_latest_names(RESULTS_PATH) == ["Cy"])
        assert len(list((gallery / "Cy").iterdir())) == 4
        run_livefaces("people", "remove", "Cy", "--yes")
        wait_until(lambda: read_latest_names(RESULTS_PATH) == [None])


@pytest.mark.slow
def test_duration_option_stops_video_file_playback(shared_gallery, clip_path):
    watch_process = run_livefaces(
        "watch", clip_path, "--no-window", "--gallery", shared_gallery, "--duration", "1", "--results", "-"
    )
    assert parse_result_lines(watch_process.stdout)[-1]["time"] < 2
    assert "Ada arrived" in watch_process.stderr
    assert "Ada left" in watch_process.stderr


@pytest.mark.slow
def test_missing_display_camera_or_stream_gives_one_line_error(shared_gallery):
    assert run_livefaces("watch", "--gallery", shared_gallery, expected_exit_code=1).stderr.splitlines() == [
        "livefaces: there is no display; add --no-window, or use `livefaces serve` and a browser"
    ]

    (camera_error,) = run_livefaces(
        "watch", "97", "--no-window", "--gallery", shared_gallery, expected_exit_code=1
    ).stderr.splitlines()
    assert "no such camera" in camera_error
    assert "livefaces demo" in camera_error

    with MjpegCamera(render_ada_and_stranger) as camera:
        camera.mode = "off"
        url_with_password = camera.address.replace("//", "//me:hunter2@")
        watch_process = run_livefaces(
            "watch", url_with_password, "--no-window", "--gallery", shared_gallery, expected_exit_code=1
        )
    (stream_error,) = watch_process.stderr.splitlines()
    assert "127.0.0.1" in stream_error
    assert "hunter2" not in stream_error
