"""Fault injection tests of the livefaces command: crashes, full disks, closed pipes and exhausted memory."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from livefaces import open_video
from livefaces.app import cli
from livefaces.gallery.storage import Gallery
from tests.support.crashes import run_crash_test
from tests.support.program import (
    LIVEFACES_COMMAND,
    read_line,
    run_livefaces,
    start_livefaces,
    wait_for_exit,
    wait_until,
)
from tests.support.scenes import ADA, CY, render_ada_and_stranger, render_single_face, save_clip, save_photo

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")


def limit_file_size():
    """Simulate a full disk by making writes fail beyond 2 KB. Python ignores the accompanying SIGXFSZ."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("long") / "long.mp4", render_ada_and_stranger, 30)


@pytest.mark.slow
def test_sigkill_causes_no_data_loss(tmp_path):
    assert run_crash_test(tmp_path, 6) == {"enroll": 2, "people": 2, "identify": 2}


@pytest.mark.slow
def test_enrolment_on_full_disk_leaves_gallery_unchanged(gallery, tmp_path):
    photo_path = save_photo(tmp_path / "p.png", render_single_face(CY))
    (error_line,) = run_livefaces(
        "enroll", "Cy", photo_path, expected_exit_code=1, preexec_fn=limit_file_size
    ).stderr.splitlines()
    assert "Cy" in error_line
    assert list(Gallery(gallery).list_directories()) == ["Ada", "Ben"]
    assert not list(gallery.rglob(".partial*"))


@pytest.mark.parametrize("command", [["process"], ["watch", "--no-window"]])
@pytest.mark.parametrize(("option", "file_name"), [("--output", "o.mp4"), ("--results", "r.jsonl")])
@pytest.mark.slow
def test_full_disk_error_names_output_file(shared_gallery, clip_path, command, option, file_name):
    completed_process = run_livefaces(
        *command,
        clip_path,
        "--gallery",
        shared_gallery,
        option,
        file_name,
        expected_exit_code=1,
        preexec_fn=limit_file_size,
    )
    (error_line,) = completed_process.stderr.splitlines()
    assert file_name in error_line


def test_identify_works_with_read_only_gallery(gallery, tmp_path):
    photo_path = save_photo(tmp_path / "p.png", render_single_face(ADA))
    shutil.rmtree(gallery / ".cache", ignore_errors=True)
    (gallery / ".lock").unlink(missing_ok=True)
    # The root user bypasses file permissions unless `setpriv` drops the capability CAP_DAC_OVERRIDE.
    setpriv_prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    gallery.chmod(0o500)
    completed_process = subprocess.run(
        [*setpriv_prefix, *LIVEFACES_COMMAND, "identify", photo_path.name], capture_output=True, text=True
    )
    gallery.chmod(0o700)
    assert (completed_process.stdout, completed_process.stderr) == ("p.png: Ada\n", "")
    assert not (gallery / ".cache").exists()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.slow
def test_interrupted_process_command_leaves_playable_video(shared_gallery, long_clip, signal_name):
    with start_livefaces(
        "process", long_clip, "--gallery", shared_gallery, "--output", "o.mp4", "--results", "r", "--visits", "v"
    ) as process:
        wait_until(lambda: Path("r").exists() and Path("r").stat().st_size)
        process.send_signal(signal.Signals[signal_name])
        assert "interrupted" in wait_for_exit(process, expected_exit_code=1)
    with open_video("o.mp4") as video:
        assert 10 < len(list(video)) < 750
        assert video.warning is None
    assert "Ada,0.0," in Path("v").read_text()


@pytest.mark.parametrize("command", [["process"], ["watch", "--no-window"]])
@pytest.mark.slow
def test_closed_stdout_pipe_exits_without_error(shared_gallery, long_clip, command):
    with start_livefaces(*command, long_clip, "--gallery", shared_gallery, "--results", "-") as process:
        read_line(process.stdout)
        process.stdout.close()
        assert process.wait(30) == 0
        assert all("Ada" in line or "Unknown" in line for line in process.stderr)


def test_memory_error_is_reported_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr(cli, "_prepare_process", lambda: None)
    monkeypatch.setattr(cli, "resolve_config", lambda args: np.empty(2**60, np.uint8))
    assert cli.main(["people"]) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert "memory" in error_line
