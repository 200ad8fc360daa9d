"""Measure latency, idle CPU use and the cost of browser clients on a loopback stream, for `benchmarks.speed`."""

import json
import socket
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import cv2
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.fixtures import SENSOR_NOISE_SIGMA
from livefaces import Output, Pipeline, Session, open_camera, open_video, read_photo
from livefaces.media.images import encode_jpeg
from tests.support.loopback import MjpegCamera
from tests.support.program import start_livefaces

DECODE_ONLY_SCRIPT = "import sys, av; sum(1 for _ in av.open(sys.argv[1]).decode(video=0))"


def create_looping_camera(jpegs, frame_rate=30):
    return MjpegCamera(lambda time: jpegs[int(time * frame_rate) % len(jpegs)], frame_rate)


def encode_720p_jpegs(clip):
    with open_video(clip) as video:
        return [encode_jpeg(cv2.resize(frame.image, (1280, 720)), 80) for frame in islice(video, 460)]


def measure_latency(jpegs):
    """Return a summary of the milliseconds between decoding a frame and drawing its overlay."""
    latencies_ms = []

    class LatencyRecorder(Output):
        def on_frame(self, view):
            # Reading `view.picture` draws the overlay, so the latency includes the drawing time.
            if view.picture is not None:
                latencies_ms.append(1000 * (source.current_time - view.frame.time))

    pipeline = Pipeline.from_gallery("gallery")
    with create_looping_camera(jpegs) as camera, threadpool_limits(1), open_camera(camera.address) as source:
        Session(source, pipeline, [LatencyRecorder()]).run(duration=15)
    return f"median {np.median(latencies_ms):.1f} ms, 99th percentile {np.percentile(latencies_ms, 99):.1f} ms"


def measure_cpu_percent(process):
    """Return the CPU use of `process` in percent of one core, over 15 seconds after a 3-second warm-up."""
    time.sleep(3)
    return psutil.Process(process.pid).cpu_percent(15)


def measure_idle_cpu(room):
    """Return a summary of the CPU that `watch` uses, beyond decoding, on the static image `room` with sensor noise."""
    rng = np.random.default_rng(0)
    noisy_images = [
        (room + rng.normal(0, SENSOR_NOISE_SIGMA, room.shape)).clip(0, 255).astype(np.uint8) for _ in range(30)
    ]
    with create_looping_camera([encode_jpeg(image, 80) for image in noisy_images]) as camera:
        with start_livefaces("watch", camera.address, "--no-window") as watch_process:
            watch_cpu_percent = measure_cpu_percent(watch_process)
        with subprocess.Popen([sys.executable, "-c", DECODE_ONLY_SCRIPT, camera.address]) as decoder_process:
            decode_cpu_percent = measure_cpu_percent(decoder_process)
            decoder_process.kill()
    return f"{watch_cpu_percent - decode_cpu_percent:.1f}% of a core beyond decoding's {decode_cpu_percent:.1f}%"


def simulate_browser(server_url, deadline):
    """Fetch every frame, and the status every 0.3 seconds, until `time.monotonic()` reaches `deadline`."""
    last_frame_id = -1
    last_status_time = 0.0
    while time.monotonic() < deadline:
        with urlopen(f"http://{server_url.netloc}/api/frame?{server_url.query}&after={last_frame_id}") as response:
            last_frame_id = response.headers["X-Frame"]
            response.read()
        if time.monotonic() - last_status_time > 0.3:
            last_status_time = time.monotonic()
            urlopen(f"http://{server_url.netloc}/api/status?{server_url.query}").read()


def measure_served_frame_rate(jpegs, frame_rate, client_count):
    """Return the frames per second that `serve` analyses with `client_count` clients, one of which never reads."""
    with (
        create_looping_camera(jpegs, frame_rate) as camera,
        start_livefaces("serve", camera.address, "--port", "0", "--results", "served", "--overwrite") as server,
    ):
        server_url = urlsplit(server.stdout.readline().strip())
        deadline = time.monotonic() + 10
        with socket.create_connection((server_url.hostname, server_url.port)) as stalled_client:
            if client_count:
                stalled_client.sendall(f"GET /api/frame?{server_url.query} HTTP/1.1\r\nHost: x\r\n\r\n".encode() * 200)
            for _ in range(client_count - 1):
                threading.Thread(target=simulate_browser, args=(server_url, deadline), daemon=True).start()
            time.sleep(11)
    frame_times = [json.loads(line)["time"] for line in Path("served").read_text().splitlines()[:-1]]
    return sum(2 <= frame_time < 10 for frame_time in frame_times) / 8


def measure_live_performance(data_directory):
    cv2.setNumThreads(1)
    jpegs_by_clip = {
        clip_name: encode_720p_jpegs(data_directory / f"video/speed/{clip_name}.mp4")
        for clip_name in ("four-faces-720p", "one-face-1080p")
    }
    for clip_name, jpegs in jpegs_by_clip.items():
        print(f"latency, {clip_name} as a 720p stream:", measure_latency(jpegs))
    room_image = cv2.resize(read_photo(sorted(data_directory.glob("no-faces/*"))[0]), (1280, 720))
    print("empty room:", measure_idle_cpu(room_image))
    for frame_rate in 30, 1000:  # 1000 fps saturates the pipeline
        fps_without_clients = measure_served_frame_rate(jpegs_by_clip["four-faces-720p"], frame_rate, client_count=0)
        fps_with_clients = measure_served_frame_rate(jpegs_by_clip["four-faces-720p"], frame_rate, client_count=5)
        print(
            f"five clients of a {frame_rate} fps stream:"
            f" {fps_with_clients:.1f} fps against {fps_without_clients:.1f},"
            f" {fps_with_clients / fps_without_clients:.2f}x"
        )
