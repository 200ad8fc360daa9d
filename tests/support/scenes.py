"""Synthetic images and clips of four people from the bundled ORL face data set who are excluded from training."""

from fractions import Fraction

import cv2
import numpy as np

from livefaces import Frame, pretrained
from livefaces.outputs.drawing import paste_image
from livefaces.outputs.encoder import Encoder

ADA, BEN, CY, STRANGER = pretrained.DEMO_PEOPLE
HELD_OUT_PHOTO_INDEX = 6  # test galleries contain only the first five photos of each person
ORL_FACE_PIXELS = 84  # the approximate side length in pixels of the face box in an ORL data set photo


def render_portrait(person, photo_index=HELD_OUT_PHOTO_INDEX, size=130, roll_degrees=0):
    """Return the ORL photo of `person` at `photo_index`, with a face of `size` pixels, rotated by `roll_degrees`."""
    image = pretrained.load_orl_photos(person)[photo_index]
    if roll_degrees:
        image = cv2.copyMakeBorder(image, 14, 14, 20, 20, cv2.BORDER_REPLICATE)
        rotation_matrix = cv2.getRotationMatrix2D((66, 76), roll_degrees, 1)
        image = cv2.warpAffine(image, rotation_matrix, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    scale_factor = size / ORL_FACE_PIXELS
    return cv2.resize(
        image,
        None,
        fx=scale_factor,
        fy=scale_factor,
        interpolation=cv2.INTER_AREA if scale_factor < 1 else cv2.INTER_CUBIC,
    )


def render_scene(*placements, shape=(480, 640)):
    """Return a BGR image of `placements`, which are (grey image, centre x, centre y) tuples, with the last in front."""
    scene_image = np.tile(np.linspace(50, 90, shape[1]).astype(np.uint8), (shape[0], 1))
    for face_image, x, y in placements:
        paste_image(scene_image, face_image, round(x - face_image.shape[1] / 2), round(y - face_image.shape[0] / 2))
    return cv2.cvtColor(scene_image, cv2.COLOR_GRAY2BGR)


def render_single_face(person, photo_index=HELD_OUT_PHOTO_INDEX):
    return render_scene((render_portrait(person, photo_index), 320, 240))


def render_swaying_face(person, time):
    """Return a scene in which `person` oscillates horizontally, so that the tracker does not treat it as a picture."""
    return render_scene((render_portrait(person), 320 + 8 * np.sin(5 * time), 240))


def render_varying_face(person, time):
    """Return a scene that cycles through five photos of `person` while moving, as enrolment needs diverse samples."""
    return render_scene((render_portrait(person, int(time * 2) % 5), 320 + 20 * np.sin(time), 240))


def render_ada_and_stranger(time):
    """Return the scene at `time` seconds, with Ada on the left and the stranger on the right."""
    return render_scene(
        (render_portrait(ADA), 180 + 10 * np.sin(3 * time), 240),
        (render_portrait(STRANGER), 460, 240 + 4 * np.sin(5 * time)),
    )


def render_frames(script, seconds, frame_rate=25):
    """Return `seconds` of frames at `frame_rate` fps, where `script(time)` returns each image."""
    return [
        Frame.of(script(frame_index / frame_rate), frame_index, frame_index / frame_rate)
        for frame_index in range(round(seconds * frame_rate))
    ]


def save_clip(path, script, seconds, frame_rate=25):
    """Encode `seconds` of the images that `script(time)` returns at `frame_rate` fps, and return `path`."""
    with Encoder(path, Fraction(frame_rate)) as encoder:
        for frame_index in range(round(seconds * frame_rate)):
            encoder.write_image(script(frame_index / frame_rate), frame_index / frame_rate)
    return path


def save_photo(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return path
