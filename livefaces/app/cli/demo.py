"""`livefaces demo`: enrols three bundled people, then runs recognition on a synthetic video of them and a stranger."""

import math
import shlex
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from livefaces import pretrained
from livefaces.app.cli.terminal import print_message
from livefaces.app.cli.videos import run_batch
from livefaces.app.window.display import Window, get_display_driver
from livefaces.app.window.layout import Notice
from livefaces.app.window.viewer import Viewer
from livefaces.batch.runner import Batch
from livefaces.config import Config, load_config
from livefaces.errors import UsageError
from livefaces.file_io import write_atomic
from livefaces.gallery.storage import Gallery
from livefaces.media.images import encode_jpeg
from livefaces.outputs.drawing import paste_image
from livefaces.outputs.encoder import Encoder
from livefaces.outputs.paths import find_available_path
from livefaces.people import People
from livefaces.session import Session
from livefaces.types import Frame, Image
lazy from livefaces.evaluation.explanation import explain

*ENROLLED_SUBJECT_IDS, STRANGER_SUBJECT_ID = pretrained.DEMO_PEOPLE
NAMES_BY_SUBJECT_ID = {subject_id: f"ORL {subject_id}" for subject_id in ENROLLED_SUBJECT_IDS}
FRAME_RATE = 25
SECONDS_PER_PHOTO = 2
SECONDS_PER_NOTICE = 6
# Each person in the ORL face dataset has ten photos: half are enrolled, and the other half appear in the video.
ENROLMENT_PHOTO_INDICES = range(0, 10, 2)
PROBE_PHOTO_INDICES = range(1, 10, 2)
# The demo's header messages, one per person shown. A person's portrait is enlarged while their message is displayed.
TUTORIAL_NOTICES = (
    Notice("Every face is a mix of eigenfaces", "They are the ghosts on the right: the main ways in which faces vary"),
    Notice("A few numbers rebuild a face", "Each says how much of one eigenface to add to the mean face"),
    Notice("The nearest mix gives the name", "Three of these people were enrolled, each from five other photos"),
    Notice("A stranger is near nobody", "To try your own face, press Q and type: livefaces enroll NAME"),
)


def run_demo(args: Namespace, config: Config) -> int:
    gallery = Gallery(Path(config.gallery if "gallery" in args else "livefaces-demo"))
    _reject_user_gallery(gallery, args)
    enrol_demo_people(gallery)
    photo_path = gallery.root / "demo-photo.jpg"
    probe_image = pretrained.load_orl_photos(ENROLLED_SUBJECT_IDS[0])[PROBE_PHOTO_INDICES[0]]
    write_atomic(photo_path, encode_jpeg(probe_image))
    enrolled_names = ", ".join(gallery.list_directories())
    print_message(f"Enrolled {enrolled_names} in {gallery.root}. The clip has their other photos, and a stranger's.")
    print_message("The faces are by Olivetti Research Laboratory.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not (args.output or args.no_window) and get_display_driver():
            _play_in_window(temporary_directory)
        else:
            clip_path = Path(temporary_directory, "demo.mp4")
            if exit_code := _write_output_files(People(gallery.root), photo_path, clip_path, args):
                return exit_code
    explain_arguments = shlex.join([photo_path.as_posix(), "--gallery", gallery.root.as_posix()])
    print_message(f"To see why a face got its name: livefaces explain {explain_arguments}")
    print_message("Next, teach it your own face:   livefaces enroll NAME")
    return 0


def _reject_user_gallery(gallery: Gallery, args: Namespace) -> None:
    """Raise `UsageError` if `gallery` is inside a default or configured gallery, or contains anyone else.

    Otherwise faces on the user's cameras could be labelled with the demo's names.
    """
    config_paths = [Path("config.yaml"), Path(getattr(args, "config", ""))]
    configs = [Config(), *(load_config(path) for path in config_paths if path.is_file())]
    user_gallery_paths = [Path(config.gallery).resolve() for config in configs]
    is_inside_user_gallery = any(gallery.root.resolve().is_relative_to(path) for path in user_gallery_paths)
    if (
        is_inside_user_gallery
        or gallery.list_directories().keys() - NAMES_BY_SUBJECT_ID.values()
        or gallery.list_strangers()
    ):
        raise UsageError(f"{gallery.root} is for your own people; give the demo a new folder, as in --gallery demo")


def _play_in_window(temporary_directory: str) -> None:
    """Play the demo in a window. Its gallery is in `temporary_directory`, so changes made there are discarded."""
    people = People(temporary_directory)
    enrol_demo_people(people.gallery)
    with suppress(KeyboardInterrupt), people.retraining():
        session = Session(_generate_frames(), people, [people.visitors, people.live])
        session.outputs.append(Viewer(session, people, Window(), _get_tutorial_notice))
        session.run()


def _write_output_files(people: People, photo_path: Path, clip_path: Path, args: Namespace) -> int:
    """Write the annotated demo video and the explanation figure of `photo_path`, and return the exit code.

    The unannotated video is written to `clip_path` first.
    """
    video_path = args.output or find_available_path(Path("livefaces-demo.mp4"), args.overwrite)
    frame_count = len(PROBE_PHOTO_INDICES) * SECONDS_PER_PHOTO * FRAME_RATE
    with Encoder(clip_path, Fraction(FRAME_RATE)) as encoder:
        for frame_index in range(frame_count):
            timestamp = frame_index / FRAME_RATE
            encoder.write_image(render_scene(timestamp), timestamp)
    batch = Batch([str(clip_path)], output=video_path, overwrite=args.overwrite)
    exit_code = run_batch(batch, people.trainer.config)
    figure_path = find_available_path(video_path.with_suffix(".png"), args.overwrite)
    explain(people, photo_path).save(figure_path, overwrite=True)
    print_message(f"Saved {figure_path}, which shows the eigenfaces")
    return exit_code


def enrol_demo_people(gallery: Gallery) -> None:
    for subject_id, name in NAMES_BY_SUBJECT_ID.items():
        enrolment_photos = pretrained.load_orl_photos(subject_id)[ENROLMENT_PHOTO_INDICES]
        gallery.add_samples(name, [encode_jpeg(image) for image in enrolment_photos])


def _generate_frames() -> Iterator[Frame]:
    """Yield demo frames indefinitely, no faster than `FRAME_RATE`.

    Timestamps come from the frame index, so a slow machine plays the same frames at a lower speed.
    """
    for frame_index in count():
        next_frame_time = time.monotonic() + 1 / FRAME_RATE
        timestamp = frame_index / FRAME_RATE
        yield Frame.of(render_scene(timestamp), frame_index, timestamp)
        time.sleep(max(next_frame_time - time.monotonic(), 0))


def _get_notice_index(timestamp: float) -> int:
    return int(timestamp / SECONDS_PER_NOTICE) % len(TUTORIAL_NOTICES)


def _get_tutorial_notice(timestamp: float) -> Notice:
    return TUTORIAL_NOTICES[_get_notice_index(timestamp)]


def render_scene(timestamp: float) -> Image:
    """Render the demo frame at `timestamp` seconds: a 2x2 grid of slowly moving portraits.

    Enrolled subjects cycle through their probe photos. The stranger keeps one photo, because each new photo would be
    counted as a different stranger.
    """
    canvas = np.full((600, 720), 48, np.uint8)
    zoom_fraction = min(2 * abs(math.sin(math.pi * timestamp / SECONDS_PER_NOTICE)) ** 0.7, 1)
    probe_photo_index = int(timestamp / SECONDS_PER_PHOTO) % len(PROBE_PHOTO_INDICES)
    for grid_index, subject_id in enumerate(pretrained.DEMO_PEOPLE):
        photo_index = PROBE_PHOTO_INDICES[0 if subject_id == STRANGER_SUBJECT_ID else probe_photo_index]
        subject_photo = pretrained.load_orl_photos(subject_id)[photo_index]
        portrait_scale = 2 + 0.55 * zoom_fraction if grid_index == _get_notice_index(timestamp) else 2
        portrait = cv2.resize(subject_photo, None, fx=portrait_scale, fy=portrait_scale, interpolation=cv2.INTER_CUBIC)
        row, column = divmod(grid_index, 2)
        centre_x = 200 + 320 * column + 14 * math.sin(timestamp + grid_index)
        centre_y = 155 + 290 * row + 8 * math.cos(timestamp + grid_index)
        paste_image(canvas, portrait, round(centre_x - portrait.shape[1] / 2), round(centre_y - len(portrait) / 2))
    return cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR)
