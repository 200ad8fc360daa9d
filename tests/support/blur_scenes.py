"""Synthetic clips with ground-truth face positions, for measuring how much of each face a mask leaves unblurred."""

from typing import NamedTuple

import av
import cv2
import numpy as np

from livefaces import Box, Frame, Pipeline
from livefaces.redaction.mask import LookaheadBuffer, MaskGenerator

FRAME_SHAPE = 288, 384
FACE_TO_HEAD_RATIO = 0.72  # the side length of the face box divided by that of the whole head image
NOISE_MARGIN_PIXELS = 64  # the upper bound of the random offset at which each frame crops the noise image


class Head(NamedTuple):
    """A square grey image of a head, centred at the sub-pixel position `x`, `y`."""

    image: np.ndarray
    x: float
    y: float
    size: float  # the side length of the face's bounding box, in pixels
    roll_degrees: float = 0
    contrast: float = 1

    def render_layer(self, frame_shape):
        """Return the zero-mean grey levels and the alpha mask of the head, both warped to `frame_shape`."""
        head_side_pixels = round(self.size / FACE_TO_HEAD_RATIO)
        resized_head = cv2.resize(
            self.image, (head_side_pixels, head_side_pixels), interpolation=cv2.INTER_AREA
        ).astype(np.float32)
        alpha_mask = cv2.ellipse(
            np.zeros_like(resized_head),
            ((head_side_pixels / 2, head_side_pixels / 2), (0.8 * head_side_pixels, head_side_pixels), 0),
            1,
            cv2.FILLED,
        )
        affine_matrix = cv2.getRotationMatrix2D((head_side_pixels / 2, head_side_pixels / 2), self.roll_degrees, 1)
        affine_matrix[:, 2] += self.x - head_side_pixels / 2, self.y - head_side_pixels / 2
        return [
            cv2.warpAffine(plane, affine_matrix, frame_shape[::-1])
            for plane in (resized_head - resized_head.mean(), alpha_mask)
        ]

    @property
    def feature_box(self):
        """The box that contains the eyes, nose and mouth."""
        return Box(round(self.x), round(self.y), 1, 1).scale_about_centre(0.7 * self.size)


def compose_scene(background, *heads):
    """Draw `heads` on `background`, with the last in front.

    Return the grey image and, for each head, a boolean mask of the unoccluded pixels of its `feature_box`.
    """
    scene_image = background.astype(np.float32)
    feature_masks = []
    for head in heads:
        grey_levels, alpha_mask = head.render_layer(background.shape)
        # A lower `head.contrast` also moves the head's mean brightness towards the background's mean brightness.
        head_brightness = head.contrast * head.image.mean() + (1 - head.contrast) * background.mean()
        scene_image += alpha_mask * (head_brightness + head.contrast * grey_levels - scene_image)
        feature_mask = np.zeros(background.shape, bool)
        feature_mask[head.feature_box.slices] = True
        feature_masks = [earlier_mask & (alpha_mask < 0.5) for earlier_mask in feature_masks] + [feature_mask]
    return scene_image, feature_masks


def simulate_camera(images, frame_rate, noise=2.0):
    """Return `images` as frames at `frame_rate` fps, after sensor noise and H.264 coding with one key frame per second.

    `noise` is the standard deviation of the sensor noise in grey levels.
    """
    height, width = images[0].shape
    noise_shape = height + NOISE_MARGIN_PIXELS, width + NOISE_MARGIN_PIXELS
    noise_field = np.random.default_rng(0).normal(0, noise, noise_shape)
    noise_offsets = np.random.default_rng(1).integers(0, NOISE_MARGIN_PIXELS, (len(images), 2))
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height = height
    encoder.width = width
    encoder.pix_fmt = "gray"
    encoder.gop_size = max(round(frame_rate), 1)
    encoder.thread_count = 1
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "crf": "23"}
    decoder = av.CodecContext.create("h264", "r")
    frames = []
    for frame_index, (image, (top, left)) in enumerate(zip(images, noise_offsets, strict=True)):
        frame_noise = noise_field[top : top + height, left : left + width]
        noisy_image = (image + frame_noise).clip(0, 255).round().astype(np.uint8)
        (packet,) = encoder.encode(av.VideoFrame.from_ndarray(noisy_image, "gray"))
        decoded_image = decoder.decode(packet)[0].to_ndarray(format="bgr24")
        frames.append(Frame.of(decoded_image, frame_index, frame_index / frame_rate))
    return frames


def render_scenario(script, seconds=4, frame_rate=10, noise=2.0):
    """Return the camera frames of `script` and, for each frame, the feature mask of each head.

    `script(time)` returns the arguments of `compose_scene`: a background followed by its heads.
    """
    scenes = (compose_scene(*script(frame_index / frame_rate)) for frame_index in range(round(seconds * frame_rate)))
    images, feature_masks = zip(*scenes, strict=True)
    return simulate_camera(images, frame_rate, noise), feature_masks


def compute_sharp_pixels(frames, blur="all", recogniser=None):
    """Return a boolean mask of the unblurred pixels of each of `frames`, under the keys "live" and "file".

    The "file" masks use lookahead and the "live" masks do not. Without `recogniser`, no face is ever detected.
    """
    pipeline = Pipeline(recogniser) if recogniser else None
    mask_generator = MaskGenerator(blur)
    lookahead_buffer = LookaheadBuffer()
    live_sharp_pixels = []
    lookahead_masks = []
    for frame in frames:
        faces = pipeline.process(frame) if pipeline else []
        mask = mask_generator.generate_mask(frame, faces)
        live_sharp_pixels.append(mask.render_pixel_mask() == 0)
        lookahead_masks += lookahead_buffer.add_mask(mask)
    lookahead_masks += lookahead_buffer.flush_masks()
    return {"live": live_sharp_pixels, "file": [mask.render_pixel_mask() == 0 for mask in lookahead_masks]}


def compute_unblurred_fractions(sharp_masks, feature_masks):
    """Return the unblurred area of `feature_masks` in each frame, as a fraction of their largest area in any frame."""
    max_feature_area = max(max(feature_mask.sum() for feature_mask in feature_masks), 1)
    mask_pairs = zip(sharp_masks, feature_masks, strict=True)
    return np.array([(sharp_mask & feature_mask).sum() / max_feature_area for sharp_mask, feature_mask in mask_pairs])
