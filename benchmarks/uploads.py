"""Measure the peak memory of `serve` under concurrent large uploads. It requires Linux.

python -m benchmarks.uploads
"""

import contextlib
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from tests.support.loopback import MjpegCamera
from tests.support.program import read_line, start_livefaces
from tests.support.scenes import render_scene
from tests.support.web_app import WebClient


def encode_blank_png(megapixels, channel_count):
    side_pixels = int(megapixels**0.5 * 1000)
    return cv2.imencode(".png", np.full((side_pixels, side_pixels, channel_count), 128, np.uint8))[1].tobytes()


def read_peak_megabytes(pid):
    """Return the peak resident memory of the process `pid`."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def measure_uploads(label, upload_count, body):
    """Post `body` `upload_count` times concurrently, half to identify and half to enrol, and print the peak memory."""
    with (
        MjpegCamera(lambda time: render_scene(), frame_rate=2) as camera,
        start_livefaces("serve", camera.address, "--port", "0") as server,
    ):
        client = WebClient(read_line(server.stdout).strip(), timeout=600)
        endpoints = (["/api/identify", "/api/people/Ada"] * upload_count)[:upload_count]
        with ThreadPoolExecutor(upload_count) as pool:
            status_counts = Counter(pool.map(lambda path: client.send_request("POST", path, body)[0], endpoints))
        peak_megabytes = read_peak_megabytes(server.pid)
        print(f"{upload_count} × {label}: peak {peak_megabytes:.0f} MB; statuses {dict(status_counts)}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        large_png = encode_blank_png(240, 3)
        measure_uploads("240-megapixel PNG", 6, large_png)
        measure_uploads("240-megapixel PNG", 20, large_png)
        padded_png = encode_blank_png(69, 4).ljust(120 * 2**20)
        measure_uploads("69-megapixel PNG with transparency, padded to 120 MB", 20, padded_png)


if __name__ == "__main__":
    main()
