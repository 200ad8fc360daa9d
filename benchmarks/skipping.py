"""Check that `process` misses no face when it skips static groups of pictures (GOPs), against a full decode.

python -m benchmarks.skipping DATA DIRECTORY [generated] [real] [recoded]

Generated clips are cached in DIRECTORY. The exit status is 1 if any line differs.
"""

import sys
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.timing import run_ffmpeg
from livefaces import Pipeline, open_video, read_photo
from tests.support.static_scenes import ENCODINGS, ENTRY_PATHS, encode_static_scene, run_with_and_without_skipping

# For each lighting condition: the contrast factor, and the standard deviation of the noise in grey levels.
LIGHTING_CONDITIONS = {"bright": (1, 2), "dim": (0.25, 1), "dark": (0.1, 0), "noisy": (1, 8)}
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".ts", ".avi", ".webm")


def generate_synthetic_clips(data_directory, cache_directory):
    """Yield (category, path) for clips in which a 40-pixel face appears and disappears between two key frames."""
    with open_video(data_directory / "video/no-faces/bottles.mp4") as video:
        plain_room_image = next(iter(video)).grey.copy()
    cluttered_room_image = cv2.cvtColor(read_photo(sorted(data_directory.glob("no-faces/*"))[3]), cv2.COLOR_BGR2GRAY)
    room_images = [cv2.resize(room, (640, 360)) for room in (plain_room_image, cluttered_room_image)]
    for case_index, (encoding, lighting, entry_path) in enumerate(product(ENCODINGS, LIGHTING_CONDITIONS, ENTRY_PATHS)):
        clip_path = cache_directory / f"{encoding} {lighting} {entry_path}.mp4"
        if not clip_path.exists():
            encode_static_scene(
                clip_path,
                room_images[case_index % 2],
                entry_path,
                encoding,
                *LIGHTING_CONDITIONS[lighting],
                seed=case_index,
            )
        yield f"{encoding}, {lighting}", clip_path
    for lighting, entry_path in product(("bright", "noisy"), ("glimpse", "fade", "motionless")):
        clip_path = cache_directory / f"1080p {lighting} {entry_path}.mp4"
        if not clip_path.exists():
            room_image_1080p = cv2.resize(plain_room_image, (1920, 1080))
            encode_static_scene(clip_path, room_image_1080p, entry_path, "plain", *LIGHTING_CONDITIONS[lighting])
        yield f"1080p, {lighting}", clip_path


def find_real_clips(data_directory, _cache_directory):
    """Yield (category, path) for every readable video in `data_directory`."""
    for subdirectory in "video", "ordinary-files", "awkward-files":
        for path in sorted((data_directory / subdirectory).rglob("*")):
            if path.suffix in VIDEO_SUFFIXES and _has_video_stream(path):
                yield subdirectory, path


def reencode_real_clips(data_directory, cache_directory):
    """Yield (category, path) for real clips with static intervals, re-encoded with a camera's key frame interval.

    Few of the original clips have two key frames, so they have no GOP to skip.
    """
    clip_names = ("short-glances", "face-then-cut", "portrait-on-wall", "three-in-turn", "two-men-two-seconds-apart")
    source_clips = [data_directory / "video/no-faces/bottles.mp4"]
    source_clips += [data_directory / f"awkward-files/{clip_name}.mp4" for clip_name in clip_names]
    for source_clip in source_clips:
        reencoded_path = cache_directory / source_clip.name
        if not reencoded_path.exists():
            run_ffmpeg(
                "-i", source_clip, "-an", "-preset", "veryfast", "-g", "25", "-bf", "0", "-crf", "32", reencoded_path
            )
        yield "recoded", reencoded_path


def _has_video_stream(path):
    try:
        with av.open(path) as container:
            return bool(container.streams.video)
    except av.FFmpegError:
        return False


def compare_runs(path, pipeline):
    """Process `path` with and without skipping, and return counts of its frames and of the differences."""
    full_run, skipping_run = run_with_and_without_skipping(path, pipeline)
    full_run_times = [line["time"] for line in full_run.frame_results]
    skipping_run_times = [line["time"] for line in skipping_run.frame_results]
    if full_run_times != skipping_run_times or full_run.warning != skipping_run.warning:
        sys.exit(f"{path}: the frame times or the warning differ between the full run and the skipping run")
    full_run_face_counts = np.array([len(line["faces"]) for line in full_run.frame_results])
    skipping_run_face_counts = np.array([len(line["faces"]) for line in skipping_run.frame_results])
    line_pairs = zip(full_run.frame_results, skipping_run.frame_results, strict=True)
    comparison_counts = Counter(clips=1, frames=len(full_run.frame_results), skipped=skipping_run.skipped_frame_count)
    comparison_counts["clips with a face"] = int(full_run_face_counts.any())
    comparison_counts["faces missed"] = int((full_run_face_counts - skipping_run_face_counts).clip(0).sum())
    comparison_counts["lines that differ"] = sum(
        full_run_line != skipping_run_line for full_run_line, skipping_run_line in line_pairs
    )
    if comparison_counts["lines that differ"]:
        print(f"  {path.name}: {dict(comparison_counts)}")
    return comparison_counts


CLIP_SOURCES = {"generated": generate_synthetic_clips, "real": find_real_clips, "recoded": reencode_real_clips}


def main(data_directory, cache_directory, *selected_sources):
    cv2.setNumThreads(1)
    gallery_directory = Path(cache_directory, "gallery")
    gallery_directory.mkdir(parents=True, exist_ok=True)
    pipeline = Pipeline.from_gallery(gallery_directory)
    counts_by_category = defaultdict(Counter)
    total_counts = Counter()
    for source_name, get_clips in CLIP_SOURCES.items():
        if selected_sources and source_name not in selected_sources:
            continue
        for category, clip_path in get_clips(Path(data_directory), Path(cache_directory)):
            comparison_counts = compare_runs(clip_path, pipeline)
            counts_by_category[category].update(comparison_counts)
            total_counts.update(comparison_counts)
    for category, comparison_counts in {**counts_by_category, "all": total_counts}.items():
        print(f"{category}:", ", ".join(f"{count} {label}" for label, count in comparison_counts.items()))
    return int(total_counts["lines that differ"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
