"""Helpers that run the livefaces command in a subprocess and read its output."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

LIVEFACES_COMMAND = [sys.executable, "-m", "livefaces"]


def build_environment(**overrides):
    """Return the current environment without its display variables, updated with `overrides`."""
    inherited_variables = {
        variable_name: value for variable_name, value in os.environ.items() if "DISPLAY" not in variable_name
    }
    return inherited_variables | {"PYTHONUTF8": "1"} | overrides


def run_livefaces(*args, expected_exit_code=0, **run_options):
    """Run the program to completion, assert its exit code and that it printed no traceback, and return the result."""
    run_options = {"env": build_environment(), "stdin": subprocess.DEVNULL} | run_options
    command = [*LIVEFACES_COMMAND, *map(str, args)]
    completed_process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **run_options)
    assert "Traceback" not in completed_process.stderr, completed_process.stderr
    assert completed_process.returncode == expected_exit_code, completed_process.stderr
    return completed_process


def start_livefaces(*args, **environment_overrides):
    return start_process([*LIVEFACES_COMMAND, *args], **environment_overrides)


@contextmanager
def start_process(command, **environment_overrides):
    """Start `command` with piped output, yield its process, and kill it when the context exits."""
    stdio_options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = build_environment(**environment_overrides)
    with subprocess.Popen(list(map(str, command)), env=environment, encoding="utf-8", **stdio_options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_exit(process, expected_exit_code=0):
    """Wait for `process`, assert the exit code `expected_exit_code` and no traceback, and return its standard error."""
    _, stderr = process.communicate(timeout=30)
    assert "Traceback" not in stderr, stderr
    assert process.returncode == expected_exit_code, stderr
    return stderr


def read_line(pipe, timeout_seconds=40):
    """Return the next line of `pipe`, or raise TimeoutError after `timeout_seconds`.

    After a timeout, the reader thread exits when the writing process is killed.
    """
    executor = ThreadPoolExecutor(1)
    line_future = executor.submit(pipe.readline)
    executor.shutdown(wait=False)
    return line_future.result(timeout_seconds)


def wait_until(condition, timeout_seconds=40):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`, to detect a hang."""
    deadline = time.monotonic() + timeout_seconds
    while not (condition_result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return condition_result


def parse_result_lines(text):
    """Parse the JSON lines in `text`, ignoring an unterminated last line that may still be being written."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def get_face_names(frame_result):
    """Return the names of the faces in `frame_result`, from left to right."""
    return [face["name"] for face in sorted(frame_result["faces"], key=lambda face: face["box"][0])]


def read_latest_names(results_path):
    """Return the face names in the last complete line of `results_path`, or None if it has no line yet."""
    frame_results = parse_result_lines(results_path.read_text()) if results_path.exists() else []
    return get_face_names(frame_results[-1]) if frame_results else None
