"""Kill enrolment, renaming and training at random times, and check that the gallery stays intact.

python -m tests.support.crashes 200
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from livefaces import read_photo
from livefaces.gallery.storage import Gallery
from tests.support.program import run_livefaces, start_livefaces
from tests.support.scenes import ADA, render_portrait, render_scene, render_single_face, save_photo


def read_sample_contents(gallery):
    return {path.read_bytes() for sample_paths in gallery.list_samples().values() for path in sample_paths}


def get_modification_times(directory):
    return [path.stat().st_mtime_ns for path in (directory, *directory.iterdir()) if path.exists()]


def run_crash_test(work_directory, kill_count):
    """Kill `kill_count` running commands in `work_directory`, and return the number of kills for each command."""
    rng = random.Random(0)
    gallery = Gallery(work_directory / "gallery")
    gallery_args = "--gallery", gallery.root
    kills_by_command = Counter()
    probe_photo_path = save_photo(work_directory / "probe.png", render_single_face(ADA))
    run_livefaces("enroll", "Ada", probe_photo_path, *gallery_args)
    while kills_by_command.total() < kill_count:
        photo_paths = []
        for photo_index in range(4):
            portrait = render_portrait(ADA, photo_index, rng.uniform(90, 160))
            photo_paths.append(save_photo(work_directory / f"{photo_index}.png", render_scene((portrait, 320, 240))))
        enrolled_names = [name for name, sample_paths in gallery.list_samples().items() if sample_paths]
        command_name = ("enroll", "people", "identify")[kills_by_command.total() % 3]
        args_by_command = {
            "enroll": [rng.choice(["Ada", "Ada L"]), *photo_paths, "--yes"],
            "people": ["rename", enrolled_names[0], "Ada L" if enrolled_names[0] == "Ada" else "Ada", "--yes"],
            "identify": [probe_photo_path],
        }
        if command_name == "identify":
            gallery.invalidate_cache(*enrolled_names)  # invalidating the cache forces `identify` to retrain
        initial_sample_contents = read_sample_contents(gallery)
        initial_modification_times = get_modification_times(gallery.root)
        with start_livefaces(command_name, *args_by_command[command_name], *gallery_args) as process:
            # A command spends little of its time writing, so 70% of the kills come just after it modifies the gallery.
            if rng.random() < 0.3:
                time.sleep(rng.uniform(0, 0.6))
            else:
                while process.poll() is None and get_modification_times(gallery.root) == initial_modification_times:
                    time.sleep(0.0002)
                time.sleep(rng.uniform(0, 0.003))
            kills_by_command[command_name] += process.poll() is None

        assert initial_sample_contents <= read_sample_contents(gallery), (
            f"a sample was lost when `{command_name}` was killed"
        )
        for sample_paths in gallery.list_samples().values():
            for path in sample_paths:
                read_photo(path)  # raises an error if the kill left a truncated sample file
        run_livefaces("identify", probe_photo_path, *gallery_args)
    return kills_by_command


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print("Nothing lost after these kills:", dict(run_crash_test(Path(temporary_directory), int(sys.argv[1]))))
