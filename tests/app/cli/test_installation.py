"""Tests of installation and upgrade: the Makefile's virtual environment, and the detection of outdated libraries."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from tests.support.program import build_environment, run_livefaces

MAKEFILE_PATH = Path(__file__).parents[3] / "Makefile"
requires_make = pytest.mark.skipif(not shutil.which("make") or sys.platform == "win32", reason="needs make")


def write_shell_script(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)
    return path.absolute()


def create_fake_old_python(path):
    """Write an executable at `path` that behaves like `python -c` and reports version 3.11."""
    return write_shell_script(path, f'exec "{sys.executable}" -c "import sys; sys.version_info = (3, 11, 2); $2"')


def create_fake_distribution(site_directory, name, version):
    """Write the metadata that makes `importlib.metadata` report `name` as installed at `version`."""
    metadata_directory = site_directory / f"{name.replace('-', '_')}-{version}.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def run_make_venv(python_path=None):
    """Run the Makefile's .venv target with `python_path`. The default interpreter omits pip, to save time."""
    if python_path is None:
        wrapper_script = f'[ "$1" = -m ] && set -- "$@" --without-pip; exec "{sys.executable}" "$@"'
        python_path = write_shell_script(Path("new"), wrapper_script)
    make_command = ["make", "-f", MAKEFILE_PATH, ".venv/pyvenv.cfg", f"PYTHON={python_path}"]
    return subprocess.run(make_command, capture_output=True)


@requires_make
def test_make_with_old_python_prints_instructions_and_keeps_venv():
    python_path = create_fake_old_python(Path(".venv/bin/python"))
    make_process = run_make_venv(python_path)
    assert make_process.returncode != 0
    assert b"PYTHON=/path/to/python3.15" in make_process.stderr
    assert python_path.exists()


@requires_make
def test_make_recreates_venv_only_if_python_or_opencv_is_outdated():
    create_fake_old_python(Path(".venv/bin/python"))
    install_marker_file = Path(".venv/has-app")
    install_marker_file.touch()
    assert run_make_venv().returncode == 0
    assert not install_marker_file.exists()

    install_marker_file.touch()
    assert run_make_venv().returncode == 0
    assert install_marker_file.exists()

    create_fake_distribution(next(Path(".venv").glob("lib/*/site-packages")), "opencv-python", "4.14.0")
    assert run_make_venv().returncode == 0
    assert not install_marker_file.exists()


@pytest.mark.parametrize("command", ["people", "doctor"])
def test_outdated_pyav_error_gives_reinstall_command(run_failing_command, monkeypatch, tmp_path, command):
    create_fake_distribution(tmp_path, "av", "18.1.1")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_failing_command(command).endswith("pip install -e .")


def test_outdated_or_partially_uninstalled_opencv_error_gives_reinstall_command(run_failing_command, monkeypatch):
    monkeypatch.setattr(cv2, "getVersionMajor", lambda: 4)
    assert run_failing_command("people").endswith("pip install opencv-contrib-python")
    monkeypatch.delattr(cv2, "getVersionMajor")  # uninstalling one of two OpenCV wheels leaves `cv2` empty
    assert run_failing_command("people").endswith("pip install opencv-contrib-python")


def test_conflicting_opencv_error_gives_reinstall_command(tmp_path):
    Path("cv2.py").write_text("__version__ = '5.1.0'")
    environment = build_environment(PYTHONPATH=str(tmp_path))
    assert "pip install opencv-contrib-python" in run_livefaces("doctor", env=environment, expected_exit_code=1).stdout
    assert "pip install opencv-contrib-python" in run_livefaces("people", env=environment, expected_exit_code=1).stderr
