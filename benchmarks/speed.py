"""Measure every speed figure, including the baselines. Run it on an otherwise idle machine.

python -m benchmarks.speed DATA [PART ...] [--brief] [--config FILE] [--fixtures DIRECTORY]
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import baselines, fixtures, live
from benchmarks.fixtures import GROUP_PHOTO_FACE_COUNT, concatenate_clips, count_frames, get_or_create_fixture
from benchmarks.timing import run_ffmpeg, time_command, time_livefaces
from livefaces import Output, People, Session, load_config, open_camera, read_photo
from livefaces.outputs.encoder import ENCODER_OPTIONS

# For each simulated static camera: the frame height in pixels and the encoder's rate control options.
FIXED_CAMERAS = {
    "720p-crf28": (720, {"crf": "28"}),  # at CRF 28 the encoder removes the sensor noise
    "720p-crf23": (720, {"crf": "23"}),  # at CRF 23 the encoder keeps some of the sensor noise
    "480p-1Mbit": (480, {"b": "1000000"}),
    "1080p-4Mbit": (1080, {"b": "4000000"}),
}
DISCARD_RESULTS_ARGUMENTS = ("--results", os.devnull)
FFMPEG_ENCODER_ARGUMENTS = [
    "-c:v",
    "libx264",
    "-c:a",
    "copy",
    *(argument for key, value in ENCODER_OPTIONS.items() for argument in (f"-{key}", value)),
]
DECODE_ONLY_SCRIPT = """
import sys, av
with av.open(sys.argv[1]) as container:
    container.streams.video[0].cctx.thread_type = "AUTO"
    sum(1 for _ in container.decode(video=0))
"""


class RunPlan(NamedTuple):
    """Which benchmark parts run by default, and how often and how long they run."""

    run_count: int
    # The number of repetitions of measurements that take about a minute each.
    slow_run_count: int
    # The clip duration in minutes for each entry of FIXED_CAMERAS, in order. Entries without a duration are skipped.
    fixed_camera_minutes: tuple[int, ...]
    default_parts: tuple[str, ...]


MAIN_PARTS = ("files", "hour", "photos", "confirmation", "training")
FULL_PLAN = RunPlan(5, 3, (60, 10, 10, 4), (*MAIN_PARTS, "annotated", "folder", "gallery", "memory", "live"))
BRIEF_PLAN = RunPlan(3, 1, (10, 2), MAIN_PARTS)


def measure_medians(jobs, run_count):
    """Return the median result of each of `jobs`. Runs are interleaved, so that machine load affects all equally."""
    return np.median([[job() for job in jobs] for _ in range(run_count)], axis=0)


def measure_seconds(time_job, clip):
    return time_job(clip).seconds


def measure_frame_rate(time_job, clip):
    """Return the frames per second of `time_job` on `clip`, subtracting the time of a one-frame clip as start-up."""
    one_frame_clip = get_or_create_fixture(
        f"first-of-{clip.name}", lambda path: run_ffmpeg("-i", clip, "-frames:v", "1", "-an", path)
    )
    return (count_frames(clip) - 1) / (measure_seconds(time_job, clip) - measure_seconds(time_job, one_frame_clip))


def measure_median_frame_rates(clip, time_jobs, run_count):
    return measure_medians([partial(measure_frame_rate, time_job, clip) for time_job in time_jobs], run_count)


def time_decoding(clip):
    return time_command(sys.executable, "-c", DECODE_ONLY_SCRIPT, clip)


def time_analysis(clip, *options):
    return time_livefaces("process", clip, *DISCARD_RESULTS_ARGUMENTS, "--overwrite", *options)


def time_annotation(clip, *options):
    return time_livefaces("process", clip, "--output", "out.mp4", "--overwrite", *options)


def time_transcoding(clip):
    return run_ffmpeg("-i", clip, *FFMPEG_ENCODER_ARGUMENTS, "out.mp4")


def prepare_speed_clips(data_directory):
    """Return the paths of the real speed clips and of the generated ones, creating those that are missing."""
    return [
        *sorted(data_directory.glob("video/speed/*")),
        get_or_create_fixture("panning-480p.mp4", fixtures.create_panning_clip, data_directory),
        get_or_create_fixture("nine-faces-864p.mp4", fixtures.create_nine_face_clip, data_directory),
    ]


def subsample_clip(clip, frame_count):
    """Return a clip of about `frame_count` frames, evenly spaced over `clip`.

    The tutorial baseline is slow and stateless, so a subsample is enough to measure its frame rate.
    """
    ffmpeg_options = [
        "-vf",
        f"framestep={count_frames(clip) // frame_count}",
        "-an",
        "-preset",
        "veryfast",
        "-crf",
        "18",
    ]
    return get_or_create_fixture(
        f"{frame_count}-of-{clip.name}", lambda path: run_ffmpeg("-i", clip, *ffmpeg_options, path)
    )


def format_speedup(frame_rate, baseline_frame_rate):
    return f"{frame_rate / baseline_frame_rate:#.3g}× ({baseline_frame_rate:.0f})"


def measure_analysis_speed(data_directory, plan):
    """Print the rows of the frame rate table in docs/measurements.md."""
    orl_directory = data_directory / "faces/orl"
    print("| Clip | `--results` | Against tutorial | Against tuned | Against decoding |")
    for clip in prepare_speed_clips(data_directory):
        short_clip = subsample_clip(clip, 5 * plan.run_count)
        measurement_jobs = [
            partial(measure_frame_rate, time_analysis, clip),
            partial(baselines.measure_frame_rate, short_clip, orl_directory, is_tuned=False),
            partial(baselines.measure_frame_rate, clip, orl_directory, is_tuned=True),
            partial(measure_frame_rate, time_decoding, clip),
        ]
        frame_rate, *baseline_frame_rates = measure_medians(measurement_jobs, plan.run_count)
        speedups = [format_speedup(frame_rate, baseline_frame_rate) for baseline_frame_rate in baseline_frame_rates]
        print("", clip.stem, f"{frame_rate:.0f}", *speedups, "", sep=" | ")


def measure_annotation_speed(data_directory, plan):
    print("| Clip | `--output` | Against ffmpeg |")
    for clip in prepare_speed_clips(data_directory):
        timing_functions = (time_annotation, time_transcoding)
        frame_rate, ffmpeg_frame_rate = measure_median_frame_rates(clip, timing_functions, plan.slow_run_count)
        print("", clip.stem, f"{frame_rate:.0f}", format_speedup(frame_rate, ffmpeg_frame_rate), "", sep=" | ")


def measure_fixed_camera_speed(data_directory, plan):
    """Compare analysing long fixed-camera recordings with only decoding them. Times include start-up."""
    for (camera_name, (height, rate_control)), clip_minutes in zip(
        FIXED_CAMERAS.items(), plan.fixed_camera_minutes, strict=False
    ):
        one_minute_clip = get_or_create_fixture(
            f"{camera_name}.mp4", fixtures.create_fixed_camera_clip, data_directory, height, rate_control
        )
        clip = get_or_create_fixture(
            f"{camera_name}-{clip_minutes}.mp4", concatenate_clips, [one_minute_clip] * clip_minutes
        )
        timing_functions = (time_decoding, lambda path: time_analysis(path, "--visits", "visits.csv"))
        measurement_jobs = [partial(measure_seconds, timing_function, clip) for timing_function in timing_functions]
        decode_seconds, analysis_seconds = measure_medians(measurement_jobs, run_count=3)
        visit_count = len(Path("visits.csv").read_text().splitlines()) - 1
        print(
            f"fixed camera, {camera_name}, {clip_minutes} minutes:"
            f" {decode_seconds / analysis_seconds:.2f}× decoding alone"
            f" ({analysis_seconds:.1f} s against {decode_seconds:.1f} s); {visit_count} visits of {clip_minutes}"
        )


def measure_photo_speed(data_directory, plan):
    photo_directory = data_directory / "ordinary-files/photos"
    group_photo = get_or_create_fixture("group.jpg", fixtures.create_group_photo, data_directory)
    print("first result, photo:", time_livefaces("identify", photo_directory / "plain.png", run_count=5))
    face_count = len(People(config=load_config("config.yaml")).recogniser.identify(read_photo(group_photo)))
    print(
        f"12 megapixels, {GROUP_PHOTO_FACE_COUNT} people, {face_count} faces found:",
        time_livefaces("identify", group_photo, run_count=5),
    )
    print("51 megapixels:", time_livefaces("identify", photo_directory / "51-megapixels.jpg", run_count=3))
    print("400 photos:", time_livefaces("identify", data_directory / "faces/fei", run_count=plan.slow_run_count))


def create_untrained_gallery(gallery_directory, data_directory, person_count, samples_per_person):
    """Replace `gallery_directory` with a synthetic gallery that has no cache, and return its path."""
    shutil.rmtree(gallery_directory, ignore_errors=True)
    source_directory = get_or_create_fixture(
        f"{person_count}x{samples_per_person}",
        fixtures.create_synthetic_gallery,
        data_directory,
        range(person_count),
        samples_per_person,
    )
    shutil.copytree(source_directory, gallery_directory)
    return gallery_directory


class ConfirmationTimer(Output):
    """An output that assigns `name` to the first visit and measures the time until a face is recognised as `name`."""

    def __init__(self, people: People, name, executor):
        self._people = people
        self._name = name
        self._executor = executor
        self._start_time = None
        self.latency_seconds = None

    def on_visit(self, event):
        if event.kind == "arrive" and not self._start_time:
            self._start_time = time.perf_counter()
            self.correction_future = self._executor.submit(self._people.correct, event.visit.id, self._name, "all")

    def on_frame(self, view):
        if any(face.name == self._name for face in view.faces):
            self.latency_seconds = time.perf_counter() - self._start_time
            self.is_done = True


def measure_confirmation_latency(data_directory, plan):
    people = People(create_untrained_gallery("fifty", data_directory, 50, 20), load_config("config.yaml"))
    latencies_seconds = []
    # The livefaces command line also limits OpenCV to one thread.
    cv2.setNumThreads(1)
    for person_directory in sorted(data_directory.glob("video/talkers/*"))[: plan.run_count]:
        person_name = person_directory.name
        clip = get_or_create_fixture(f"{person_name}.mp4", concatenate_clips, [person_directory / "1.mp4"] * 5)
        with people.retraining(), threadpool_limits(1), ThreadPoolExecutor(1) as executor, open_camera(clip) as camera:
            timer = ConfirmationTimer(people, person_name, executor)
            Session(camera, people, [people.visitors, timer]).run()
        timer.correction_future.result()
        latencies_seconds.append(timer.latency_seconds or np.inf)
    # Restore OpenCV's default thread count, because the baseline benchmarks use every core.
    cv2.setNumThreads(-1)
    print(
        f"from a confirmation to the name, among 50 x 20: {np.median(latencies_seconds):.2f} s, of",
        np.round(latencies_seconds, 2),
    )


def measure_training_time(data_directory, plan):
    photo = data_directory / "ordinary-files/photos/plain.png"
    resource_usages = [
        time_livefaces("identify", photo, "--gallery", create_untrained_gallery("thousand", data_directory, 1000, 10))
        for _ in range(plan.slow_run_count)
    ]
    print("1,000 x 10, first training:", sorted(resource_usages)[len(resource_usages) // 2])
    print("1,000 x 10, next start:", time_livefaces("identify", photo, "--gallery", "thousand", run_count=3))


def measure_directory_speed(data_directory, _plan):
    """Print the start-up time of `process`, and its time on a directory of many videos."""
    run_ffmpeg("-i", data_directory / "video/speed/one-face-480p.mp4", "-frames:v", "1", "-an", "one.mp4")
    print("first result, video:", time_livefaces("process", "one.mp4", *DISCARD_RESULTS_ARGUMENTS, run_count=5))
    for copy_index in range(4):
        shutil.copytree(data_directory / "video", f"videos/{copy_index}", dirs_exist_ok=True)
    print("a directory with four copies of all the videos:", time_analysis("videos"))


def measure_large_gallery_speed(data_directory, plan):
    """Print the time to add ten people to a gallery of 1,000, and its frame rate relative to a gallery of ten."""
    photo = data_directory / "ordinary-files/photos/plain.png"
    time_livefaces("identify", photo, "--gallery", create_untrained_gallery("thousand", data_directory, 1000, 10))
    shutil.copytree("gallery", "thousand", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    print("1,000 x 10, ten more people:", time_livefaces("identify", photo, "--gallery", "thousand"))
    source_clip = data_directory / "video/speed/four-faces-720p.mp4"
    clip = get_or_create_fixture("longer.mp4", concatenate_clips, [source_clip] * 6)
    timing_functions = (lambda path: time_analysis(path, "--gallery", "thousand"), time_analysis)
    large_gallery_fps, small_gallery_fps = measure_median_frame_rates(clip, timing_functions, plan.run_count)
    print(f"1,000 x 10, frame rate against ten people: {large_gallery_fps / small_gallery_fps:.2f}×")


def measure_peak_memory(data_directory, _plan):
    clip_1080p = data_directory / "video/speed/one-face-1080p.mp4"
    clip_480p = data_directory / "video/speed/one-face-480p.mp4"
    print("1080p:", time_analysis(clip_1080p))
    print("1080p --output:", time_annotation(clip_1080p))
    print("1080p --output --blur:", time_annotation(clip_1080p, "--blur", "all"))
    print("480p, 34 seconds:", time_analysis(clip_480p))


BENCHMARK_PARTS = {
    "files": measure_analysis_speed,
    "hour": measure_fixed_camera_speed,
    "photos": measure_photo_speed,
    "confirmation": measure_confirmation_latency,
    "training": measure_training_time,
    "annotated": measure_annotation_speed,
    "folder": measure_directory_speed,
    "gallery": measure_large_gallery_speed,
    "memory": measure_peak_memory,
    "live": lambda data_directory, _plan: live.measure_live_performance(data_directory),
}


def prepare_default_gallery(data_directory):
    """Enrol the people of the `talkers` data set and train the gallery, so that no measurement includes training."""
    for person_directory in sorted(data_directory.glob("video/talkers/*")):
        if not Path("gallery", person_directory.name).exists():
            time_livefaces("enroll", person_directory.name, person_directory / "1.mp4", "--yes")
    time_livefaces("identify", data_directory / "ordinary-files/photos/plain.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("parts", nargs="*", choices=BENCHMARK_PARTS, help="the parts to run")
    parser.add_argument("--brief", action="store_true", help="measure the main figures, with fewer and shorter runs")
    parser.add_argument("--config", type=Path, help="a livefaces settings file; any path in it must be absolute")
    parser.add_argument("--fixtures", type=Path, help="a directory that caches the generated inputs between runs")
    args = parser.parse_intermixed_args()
    data_directory = args.data.resolve()
    run_plan = BRIEF_PLAN if args.brief else FULL_PLAN
    config_text = args.config.read_text() if args.config else ""
    if args.fixtures:
        args.fixtures.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(args.fixtures or temporary_directory):
        # Every livefaces command reads config.yaml from the working directory.
        Path("config.yaml").write_text(config_text)
        prepare_default_gallery(data_directory)
        for part_name in args.parts or run_plan.default_parts:
            BENCHMARK_PARTS[part_name](data_directory, run_plan)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
