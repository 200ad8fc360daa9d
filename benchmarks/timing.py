"""Measure the wall-clock time, CPU use and peak memory of a command."""

import subprocess
import time
from typing import NamedTuple

from tests.support.program import LIVEFACES_COMMAND


class ResourceUsage(NamedTuple):
    """The resources that one run of a command used. Instances sort by `seconds`."""

    seconds: float
    busy_cores: float  # CPU time divided by wall-clock time
    peak_megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.busy_cores:.2f} cores, {self.peak_megabytes:.0f} MB"


def time_command(*command) -> ResourceUsage:
    """Run `command` and return its resource usage. Raise `CalledProcessError` if it fails."""
    # GNU time measures only the command; the usage of a forked child would include this process's memory.
    start_time = time.perf_counter()
    completed_process = subprocess.run(
        ["time", "-f", "%U %S %M", *map(str, command)], capture_output=True, text=True, check=True
    )
    elapsed_seconds = time.perf_counter() - start_time
    user_seconds, system_seconds, peak_kilobytes = map(float, completed_process.stderr.splitlines()[-1].split())
    return ResourceUsage(elapsed_seconds, (user_seconds + system_seconds) / elapsed_seconds, peak_kilobytes / 1024)


def time_livefaces(*args, run_count=1) -> ResourceUsage:
    """Run livefaces with `args` `run_count` times and return the usage of the run with the median duration."""
    resource_usages = sorted(time_command(*LIVEFACES_COMMAND, *args) for _ in range(run_count))
    return resource_usages[run_count // 2]


def run_ffmpeg(*args) -> ResourceUsage:
    """Run ffmpeg with `args`, overwriting any existing output file, and return its resource usage."""
    return time_command("ffmpeg", "-v", "error", "-y", *args)
