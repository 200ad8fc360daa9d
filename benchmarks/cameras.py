"""Measure the fraction of frames processed from many simultaneous streams, and the query time of a large history.

python -m benchmarks.cameras [--cameras 8 16] [--seconds 60] [--visits 1000000]

LIVEFACES_DATA must name the directory of data sets.
"""

import argparse
import contextlib
import os
import socket
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import yaml

from benchmarks.timing import run_ffmpeg, time_livefaces
from livefaces import Config, History
from tests.support.program import parse_result_lines, start_livefaces, start_process, wait_until

FRAME_RATE = 15
# The start-up time that is not measured, in which the streams connect and each camera's whole frame is first scanned.
WARM_UP_SECONDS = 8
CLIP_COUNT = 8


def create_camera_clips(data_directory):
    """Encode 720p H.264 clips with one face each, as a camera would, and enrol half of the people."""
    # Each clip plays forwards and then backwards, so that it loops without a scene cut. The noise filter simulates
    # sensor noise, which dominates the decoding cost.
    filter_graph = (
        f"fps={FRAME_RATE},split[a][b];[b]reverse[c];[a][c]concat,scale=-2:720,pad=1280:720:-1:0,noise=alls=4:allf=t"
    )
    encoder_options = ["-c:v", "libx264", "-preset", "veryfast", "-b:v", "2M", "-bf", 0, "-g", 2 * FRAME_RATE, "-an"]
    clip_paths = []
    for clip_index, source_clip in enumerate(sorted(data_directory.glob("video/talkers/*/1.mp4"))[:CLIP_COUNT]):
        if clip_index % 2 == 0:
            time_livefaces("enroll", source_clip.parent.name, source_clip, "--yes")
        run_ffmpeg("-i", source_clip, "-vf", filter_graph, *encoder_options, f"{clip_index}.mp4")
        clip_paths.append(f"{clip_index}.mp4")
    return clip_paths


@contextlib.contextmanager
def stream_clip(clip):
    """Serve `clip` in a real-time loop on a free loopback port, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        address = f"tcp://127.0.0.1:{probe_socket.getsockname()[1]}"
    stream_options = ["-re", "-stream_loop", -1, "-i", clip, "-c", "copy", "-f", "mpegts", "-flush_packets", 1]
    with start_process(["ffmpeg", "-v", "quiet", *stream_options, f"{address}?listen&tcp_nodelay=1"]):
        yield address


def measure_throughput(clips, camera_count, seconds):
    """Watch `camera_count` streams for `seconds` and return a summary of processed frames, memory and CPU use."""
    results_path = Path(f"results-{camera_count}")
    with contextlib.ExitStack() as exit_stack:
        addresses_by_camera = {
            f"c{camera_index}": exit_stack.enter_context(stream_clip(clips[camera_index % len(clips)]))
            for camera_index in range(camera_count)
        }
        Path("config.yaml").write_text(yaml.safe_dump({"camera": addresses_by_camera}))
        watch_command = exit_stack.enter_context(start_livefaces("watch", "--no-window", "--results", results_path))
        process = psutil.Process(watch_command.pid)
        wait_until(results_path.exists)
        time.sleep(WARM_UP_SECONDS)
        # psutil's first `cpu_percent` call starts the interval that its second call measures.
        process.cpu_percent()
        peak_bytes = 0
        for _ in range(seconds + 1):
            time.sleep(1)
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        cpu_cores_used = process.cpu_percent() / 100

    result_lines = parse_result_lines(results_path.read_text())
    measured_lines = [line for line in result_lines if WARM_UP_SECONDS <= line["time"] < WARM_UP_SECONDS + seconds]
    frame_counts = Counter(line["camera"] for line in measured_lines)
    expected_frame_count = FRAME_RATE * seconds
    mean_processed_fraction = len(measured_lines) / camera_count / expected_frame_count
    min_processed_fraction = (
        min(frame_counts[camera_name] for camera_name in addresses_by_camera) / expected_frame_count
    )
    fraction_with_face = sum(bool(line["faces"]) for line in measured_lines) / len(measured_lines)
    return (
        f"{mean_processed_fraction:.1%} of frames processed (worst camera {min_processed_fraction:.1%}), "
        f"{fraction_with_face:.0%} of them with a face; {peak_bytes / 2**20:.0f} MB, {cpu_cores_used:.2f} cores"
    )


def generate_visit_rows(visit_count):
    """Yield database rows for visits of 100 people on 8 cameras, spread evenly over the last 30 days."""
    now = time.time()
    interval_seconds = 30 * 86_400 / visit_count
    for visit_index in range(visit_count):
        start_time = now - (visit_count - visit_index) * interval_seconds
        yield os.urandom(6).hex(), f"p{visit_index % 100}", start_time, start_time + 20, "0", f"c{visit_index % 8}"


def measure_history_queries(visit_count):
    """Print the resource usage of several `livefaces visits` queries on a history of `visit_count` visits."""
    with History(Config(gallery="large")).begin_transaction() as database:
        database.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", generate_visit_rows(visit_count))
    today = time.strftime("%Y-%m-%d")
    for query_options in [], ["--person", "p7"], ["--person", "p7", "--since", today], ["--daily", "--since", today]:
        resource_usage = time_livefaces("visits", "--gallery", "large", *query_options)
        print(f"{visit_count} visits, `{' '.join(['visits', *query_options])}`:", resource_usage)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, nargs="*", default=[8, 16], help="the camera counts to measure")
    parser.add_argument("--seconds", type=int, default=60, help="the duration of each camera measurement")
    parser.add_argument("--visits", type=int, default=1_000_000, help="the size of the history; 0 skips the queries")
    args = parser.parse_args()
    data_directory = Path(os.environ["LIVEFACES_DATA"]).resolve()
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        if args.visits:
            measure_history_queries(args.visits)
        clips = create_camera_clips(data_directory) if args.cameras else []
        for camera_count in args.cameras:
            print(f"{camera_count} cameras:", measure_throughput(clips, camera_count, args.seconds))


if __name__ == "__main__":
    main()
