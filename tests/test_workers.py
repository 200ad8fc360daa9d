"""Tests for worker processes and `process_map`."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from threading import Timer

import pytest

from livefaces import workers
from livefaces.workers import process_map

# The time per item that `process_map` uses to decide whether to start workers. The real time is negligible.
ESTIMATED_SECONDS_PER_ITEM = 0.1


@pytest.fixture(autouse=True)
def limit_to_two_cores(monkeypatch):
    monkeypatch.setattr(workers, "CPU_COUNT", 2)


def double_number(item):
    """Return twice the number in `item`, a (number, parent PID) pair, and the PID. A negative number kills a worker."""
    number, parent_pid = item
    if number < 0 and os.getpid() != parent_pid:
        os._exit(1)
    return 2 * number, os.getpid()


def import_module_job(module_name, on_progress, stop):
    return __import__(module_name).__name__


def map_and_count_processes(numbers):
    """Double `numbers` with `process_map`, check the results, and return how many processes produced them."""
    work_items = [(number, os.getpid()) for number in numbers]
    doubled_numbers, process_ids = zip(*process_map(double_number, work_items, ESTIMATED_SECONDS_PER_ITEM), strict=True)
    assert list(doubled_numbers) == [2 * number for number in numbers]
    return len(set(process_ids))


def test_only_large_workload_uses_workers_and_results_keep_order():
    assert map_and_count_processes(range(5)) == 1
    assert map_and_count_processes(range(50)) == 2


def test_chunk_of_crashed_worker_is_retried_in_parent():
    assert map_and_count_processes(range(-50, 0)) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_cpu_count_respects_process_affinity():
    python_source = f"""
import os
os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
from livefaces.concurrency import CPU_COUNT
print(CPU_COUNT)
"""
    assert subprocess.check_output([sys.executable, "-c", python_source], text=True) == "1\n"


def test_worker_can_import_module_that_reads_stdin(monkeypatch):
    """On Windows, importing a compiled module accesses standard input, and blocks if another thread is reading it."""
    Path("stdin_reader.py").write_text("import sys\nsys.stdin.buffer.peek()\n")
    monkeypatch.syspath_prepend(Path.cwd())
    worker = workers.Worker()
    watchdog_timer = Timer(30, worker.close)
    watchdog_timer.start()
    try:
        worker.load_function(pickle.dumps(import_module_job))
        assert worker.run_job("stdin_reader") == "stdin_reader"
    finally:
        watchdog_timer.cancel()
        worker.close()


def test_worker_exception_propagates_to_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        list(process_map(int, ["1", "x"] * 25, ESTIMATED_SECONDS_PER_ITEM))
