"""Generate the galleries, clips and photos that the speed benchmarks use as input."""

import shutil
from functools import cache
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.timing import run_ffmpeg
from livefaces import open_video, read_photo
from livefaces.enrolment.sample import SAMPLE_MARGIN_SCALE
from livefaces.media.images import encode_jpeg
from livefaces.outputs.drawing import paste_image
from livefaces.pretrained import load_detector
from livefaces.recognition.recogniser import find_primary_face
from livefaces.types import to_grey
from tests.support.scenes import save_clip

# The standard deviation of the simulated sensor noise, in grey levels.
SENSOR_NOISE_SIGMA = 3
GROUP_PHOTO_FACE_COUNT = 60
STRANGER_FACE_PIXELS = 115  # the face width in the photos of the `strangers` data set


def get_or_create_fixture(name, create, *args):
    """Return the path `name` in the working directory, first calling `create(path, *args)` if it does not exist.

    `create` writes to a temporary name, so an interrupted run never leaves an incomplete fixture under `name`.
    """
    path = Path(name)
    if not path.exists():
        temporary_path = Path(f"unfinished-{name}")
        shutil.rmtree(temporary_path, ignore_errors=True)
        create(temporary_path, *args)
        temporary_path.rename(path)
    return path


def create_synthetic_gallery(gallery_directory, data_directory, person_ids, samples_per_person):
    """Write warped variants of real faces, at the size that enrolment saves, to `gallery_directory`.

    The gallery is valid for measuring time and memory, not accuracy.
    """
    source_faces = []
    for path in sorted(data_directory.glob("faces/georgia-tech/*/01*")):
        image = read_photo(path)
        face_box = find_primary_face(load_detector(), to_grey(image))[0].box
        source_faces.append(image[face_box.scale_about_centre(SAMPLE_MARGIN_SCALE).slices])
    for person_id in person_ids:
        rng = np.random.default_rng(person_id)
        face = _warp_randomly(source_faces[person_id % len(source_faces)], rng, 4)
        person_directory = gallery_directory / f"p{person_id}"
        person_directory.mkdir(parents=True)
        for sample_index in range(samples_per_person):
            (person_directory / f"{sample_index}.jpg").write_bytes(encode_jpeg(_warp_randomly(face, rng, 1.5)))


def _warp_randomly(image, rng, sigma_pixels):
    """Return `image` warped by a smooth random displacement field with standard deviation `sigma_pixels`."""
    coarse_displacements = rng.normal(0, sigma_pixels, (7, 7, 2))
    displacements = cv2.resize(coarse_displacements, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    source_coordinates = np.dstack(np.indices(image.shape[:2])[::-1]) + displacements
    return cv2.remap(
        image, source_coordinates.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


def create_panning_clip(path, data_directory):
    """Write a clip of cluttered rooms with continuous horizontal camera motion."""
    room_images = [read_photo(photo) for photo in sorted(data_directory.glob("faces/georgia-tech/*/05*"))[:8]]

    def render_frame(time):
        return np.roll(room_images[int(time / 2)], round(40 * np.sin(2 * time)), axis=1)

    save_clip(path, render_frame, 16, 30)


def create_nine_face_clip(path, data_directory):
    """Write a clip that shows nine clips of the `talkers` data set in a 3 × 3 grid."""
    images_by_clip = [_read_images(clip) for clip in sorted(data_directory.glob("video/talkers/*/1.mp4"))[:9]]

    def render_grid(time):
        tiles = [images[_get_ping_pong_index(time)] for images in images_by_clip]
        return np.vstack([np.hstack(tiles[row_start_index : row_start_index + 3]) for row_start_index in (0, 3, 6)])

    save_clip(path, render_grid, 12)


def _get_ping_pong_index(time):
    """Return the frame index at `time` of a 75-frame, 25 fps clip that loops backwards and forwards."""
    return abs(round(time * 25) % 148 - 74)


def create_fixed_camera_clip(path, data_directory, height, rate_control):
    """Write one minute of a static room with sensor noise, which a person crosses in the last six seconds."""
    width = round(height * 8 / 9) * 2
    rng = np.random.default_rng(0)
    room_image = cv2.resize(_read_images(data_directory / "video/no-faces/bottles.mp4", 1)[0], (width, height))
    noise_plane = rng.normal(0, SENSOR_NOISE_SIGMA, (height + 200, width + 200)).round().astype(np.int16)
    noise_image = np.dstack([noise_plane] * 3)
    visitor_images = [
        cv2.resize(image, (height * 5 // 8, height // 2))
        for image in _read_images(data_directory / "video/talkers/t03/1.mp4")
    ]

    def render_empty_room(_time):
        top, left = rng.integers(200, size=2)
        return cv2.add(room_image, noise_image[top : top + height, left : left + width], dtype=cv2.CV_8U)

    def render_visit(time):
        image = render_empty_room(time)
        visitor_image = visitor_images[_get_ping_pong_index(time)]
        visitor_width = visitor_image.shape[1]
        paste_image(image, visitor_image, round(time / 6 * (width + visitor_width)) - visitor_width, height // 3)
        return image

    empty_clip = _encode_camera_clip(Path("empty.mp4"), render_empty_room, 6, rate_control)
    visit_clip = _encode_camera_clip(Path("visit.mp4"), render_visit, 6, rate_control)
    concatenate_clips(path, [empty_clip] * 9 + [visit_clip])


def concatenate_clips(path, clips):
    """Concatenate `clips` into `path` without re-encoding them."""
    Path("clips.txt").write_text("".join(f"file '{clip}'\n" for clip in clips))
    run_ffmpeg("-f", "concat", "-safe", "0", "-i", "clips.txt", "-c", "copy", path)
    return path


def _encode_camera_clip(path, render_frame, seconds, rate_control):
    """Encode `render_frame(time)` as a camera would: with a key frame every two seconds and no B-frames."""
    with av.open(str(path), "w") as output_container:
        encoder_options = {"preset": "veryfast", "bf": "0", "g": "50", "sc_threshold": "0"}
        stream = output_container.add_stream("libx264", 25, encoder_options | rate_control)
        stream.cctx.height, stream.cctx.width = render_frame(0).shape[:2]
        for frame_index in range(25 * seconds):
            output_container.mux(stream.encode(av.VideoFrame.from_ndarray(render_frame(frame_index / 25), "bgr24")))
        output_container.mux(stream.encode(None))
    return path


def create_group_photo(path, data_directory):
    """Write a cluttered 12-megapixel photo of 60 strangers whose faces are 40 to 160 pixels wide."""
    background_tiles = [
        cv2.resize(read_photo(photo), (500, 500)) for photo in sorted(data_directory.glob("no-faces/*"))[:48]
    ]
    image = np.vstack(
        [np.hstack(background_tiles[row_start_index : row_start_index + 8]) for row_start_index in range(0, 48, 8)]
    )
    for portrait_index, photo in enumerate(sorted(data_directory.glob("strangers/**/*.jpg"))[:GROUP_PHOTO_FACE_COUNT]):
        scale = 40 * 4 ** (portrait_index / (GROUP_PHOTO_FACE_COUNT - 1)) / STRANGER_FACE_PIXELS
        portrait = cv2.resize(read_photo(photo), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        paste_image(image, portrait, portrait_index % 10 * 400, portrait_index // 10 * 500 + 50)
    path.write_bytes(encode_jpeg(image))
    return path


def _read_images(clip, max_count=None):
    with open_video(clip) as video:
        return [frame.image for frame in islice(video, max_count)]


@cache
def count_frames(clip):
    with open_video(clip) as video:
        return sum(1 for _ in video)
