"""The side panels of the window: the eigenface explanation of a live face, and the keyboard help."""

import cv2
import numpy as np

from livefaces.app.window.keys import KEY_DESCRIPTIONS
from livefaces.app.window.layout import (
    SLATE_COLOUR,
    create_canvas,
    render_key_hints,
    render_paragraph,
    render_text,
    resize_to_height,
    stack_horizontally,
    stack_vertically,
)
from livefaces.enrolment.lighting import get_lighting_advice
from livefaces.outputs.base import View
from livefaces.outputs.drawing import LIGHT_COLOUR, MUTED_COLOUR, NAMED_COLOUR, UNKNOWN_COLOUR, Colour
from livefaces.pretrained import load_background_model
from livefaces.recognition.descriptors import FaceCrop, compute_pixel_descriptor
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Array, Face, Image

PANEL_WIDTH_EMS = 22
PANEL_HEIGHT_EMS = 38
RECONSTRUCTION_COMPONENT_COUNT = 50
DISPLAYED_EIGENFACE_COUNT = 5
DISPLAYED_CANDIDATE_COUNT = 3
# Factor on the width of the face that the panel already shows, used when the panel picks the widest face. It stops
# the panel from alternating between faces of similar size.
SELECTION_HYSTERESIS_FACTOR = 1.1
FEATURE_TYPE_LABELS = {"gradients": "edges", "pixels": "pixels", "deep": "a network"}
REJECTION_REASON_LABELS = {
    "distance": "not near enough to anyone",
    "ambiguous": "about as near to two people",
    "undecided": "still making sure",
}


def render_help_panel(font_size: int) -> Image:
    width = PANEL_WIDTH_EMS * font_size
    key_hint_images = [
        _pad_to_width(render_key_hints([key_hint], font_size, width), width) for key_hint in KEY_DESCRIPTIONS.items()
    ]
    return stack_vertically([_render_heading("Keys", font_size), *key_hint_images], font_size)


def select_explained_face(view: View, previous_track_id: int | None, enrolled_track_id: int | None) -> Face | None:
    """Return the unblurred face in `view` that is being enrolled, or else the largest.

    Among faces of similar size, `previous_track_id` is favoured.
    """

    def rank_face(face: Face) -> tuple[bool, float]:
        width_factor = SELECTION_HYSTERESIS_FACTOR if face.track == previous_track_id else 1
        return face.track == enrolled_track_id, face.box.width * width_factor

    visible_faces = [face for face in view.faces if not view.mask or view.mask.is_face_visible(face)]
    return max(visible_faces, key=rank_face, default=None)


def render_explanation_panel(view: View, face: Face, font_size: int) -> Image:
    """Render the eigenface decomposition, reconstruction error, nearest people and decision for `face`."""
    pixel_descriptor = compute_pixel_descriptor(FaceCrop(view.tracker.get_latest_observation(face.track).crop))
    config = view.tracker.recogniser.config
    lighting_advice = get_lighting_advice(view.frame.grey, face.box)
    footnote = lighting_advice or f"Shown as pixels, compared by {FEATURE_TYPE_LABELS[config.features]}"
    footnote_colour = UNKNOWN_COLOUR if lighting_advice else MUTED_COLOUR
    panel_sections = [
        [
            _render_heading("1. A face is a mix of eigenfaces", font_size),
            _render_decomposition(pixel_descriptor, font_size),
        ],
        [
            _render_heading("2. Can they rebuild it?", font_size),
            _render_reconstruction(pixel_descriptor, font_size),
            _render_gauge("Error", face.match.reconstruction_error, config.max_reconstruction_error, font_size),
        ],
        [
            _render_heading("3. Whose mix is nearest?", font_size),
            *_render_nearest_distances(view, face, font_size),
        ],
        [
            _render_decision(face, font_size),
            render_paragraph(footnote, font_size, PANEL_WIDTH_EMS * font_size, footnote_colour),
        ],
    ]
    panel_image = stack_vertically([stack_vertically(section, font_size // 3) for section in panel_sections], font_size)
    # Pad to a constant height, so that the centred panel does not shift when its content changes.
    padding_height = max((PANEL_HEIGHT_EMS - 2) * font_size - len(panel_image), 0)
    return np.vstack([panel_image, create_canvas(panel_image.shape[1], padding_height)])


def render_icon() -> Image:
    """Render the window icon: the mean face inside a bounding box."""
    mean_face = _render_face_vector(_load_pixel_eigenfaces().mean, 64)[6:58]
    return cv2.copyMakeBorder(mean_face, 6, 6, 6, 6, cv2.BORDER_CONSTANT, value=NAMED_COLOUR)


def _load_pixel_eigenfaces() -> Eigenfaces:
    """Return the background model's eigenfaces for pixel features, which can be displayed as images."""
    return load_background_model().get_whitening("pixels", "equalize").eigenfaces


def _render_decomposition(pixel_descriptor: Array, font_size: int) -> Image:
    """Render the mean face and the leading eigenfaces, each eigenface captioned with its normalised coefficient."""
    eigenfaces = _load_pixel_eigenfaces()
    distance_from_mean = np.linalg.norm(pixel_descriptor - eigenfaces.mean)
    pca_coefficients = eigenfaces.project(pixel_descriptor)[:DISPLAYED_EIGENFACE_COUNT] / distance_from_mean
    thumbnails = [_render_thumbnail(eigenfaces.mean, "mean", 4 * font_size, font_size)]
    for coefficient, eigenface in zip(pca_coefficients, eigenfaces.components, strict=False):
        thumbnails.append(_render_thumbnail(eigenface, f"{coefficient:+.2f}", 4 * font_size, font_size))
    return stack_horizontally(thumbnails, font_size // 3)


def _render_reconstruction(pixel_descriptor: Array, font_size: int) -> Image:
    """Render the face, its reconstruction from the leading eigenfaces, and the absolute residual."""
    eigenfaces = _load_pixel_eigenfaces()
    reconstruction = eigenfaces.reconstruct(eigenfaces.project(pixel_descriptor)[:RECONSTRUCTION_COMPONENT_COUNT])
    vectors_by_caption = {
        "The face": pixel_descriptor,
        f"From {RECONSTRUCTION_COMPONENT_COUNT}": reconstruction,
        "Left over": np.abs(pixel_descriptor - reconstruction),
    }
    thumbnails = [
        _render_thumbnail(vector, caption, 8 * font_size, font_size) for caption, vector in vectors_by_caption.items()
    ]
    return stack_horizontally(thumbnails, font_size * 4 // 5)


def _render_nearest_distances(view: View, face: Face, font_size: int) -> list[Image]:
    """Render a distance gauge for each of the people nearest to `face`, and a line that states the threshold."""
    decision_policy = view.tracker.recogniser.decision_policy
    person_similarities = view.tracker.get_latest_observation(face.track).scores.similarities
    distances_by_name = dict(zip(decision_policy.names, np.maximum(1 - person_similarities, 0).tolist(), strict=False))
    if face.match.nearest and face.distance is not None:
        # Show the match distance that the recognition decision used, which combines several frames.
        distances_by_name[face.match.nearest] = face.distance
    nearest_names = sorted(distances_by_name, key=distances_by_name.__getitem__)[:DISPLAYED_CANDIDATE_COUNT]
    gauge_images = [
        _render_gauge(name, distances_by_name[name], decision_policy.max_distance, font_size) for name in nearest_names
    ]
    threshold_text = f"A name needs a distance under {decision_policy.max_distance:.2f}"
    return [*gauge_images, render_text(threshold_text, font_size, PANEL_WIDTH_EMS * font_size, MUTED_COLOUR)]


def _render_decision(face: Face, font_size: int) -> Image:
    """Render the name of `face`, or the reason why it is Unknown."""
    if face.name:
        return _render_heading(f"So this is {face.name}", font_size, NAMED_COLOUR)
    if face.match.nearest:
        rejection_label = REJECTION_REASON_LABELS.get(str(face.match.rejected), "no clear view of a face")
    else:
        rejection_label = "nobody is enrolled"
    return _render_heading(f"Unknown: {rejection_label}", font_size, UNKNOWN_COLOUR)


def _render_gauge(label: str, value: float, threshold: float, font_size: int) -> Image:
    """Render `value` as a horizontal bar with a tick at `threshold`: green up to the threshold, orange above it."""
    bar_image = create_canvas(11 * font_size, font_size * 3 // 4, SLATE_COLOUR)
    threshold_tick_x = 7 * font_size
    filled_width = round(threshold_tick_x * value / max(threshold, 0.01))
    bar_image[:, :filled_width] = NAMED_COLOUR if value <= threshold else UNKNOWN_COLOUR
    bar_image[:, threshold_tick_x : threshold_tick_x + 2] = LIGHT_COLOUR
    label_width = 8 * font_size
    value_width = 3 * font_size
    label_image = render_text(label if len(label) < 16 else f"{label[:13]}...", font_size, label_width)
    value_image = render_text(f"{value:.2f}", font_size, value_width)
    return stack_horizontally(
        [_pad_to_width(label_image, label_width), bar_image, _pad_to_width(value_image, value_width)]
    )


def _render_heading(text: str, font_size: int, colour: Colour = LIGHT_COLOUR) -> Image:
    width = PANEL_WIDTH_EMS * font_size
    return _pad_to_width(render_text(text, font_size * 5 // 4, width, colour), width)


def _pad_to_width(image: Image, width: int) -> Image:
    """Pad or crop the right side of `image` to exactly `width` pixels."""
    return np.hstack([image[:, :width], create_canvas(max(width - image.shape[1], 0), len(image))])


def _render_thumbnail(vector: Array, caption: str, height: int, font_size: int) -> Image:
    """Render `vector` as a face image of `height` pixels, with `caption` below it."""
    image = _render_face_vector(vector, height)
    return stack_vertically([image, render_text(caption, font_size * 9 // 10, image.shape[1], MUTED_COLOUR)])


def _render_face_vector(vector: Array, height: int) -> Image:
    """Render the flattened crop `vector` as a BGR image of `height` pixels, with its range stretched to 0-255."""
    grey_levels = np.interp(vector, (vector.min(), vector.max()), (0, 255)).astype(np.uint8)
    grey_image = resize_to_height(grey_levels.reshape(CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS), height)
    return cv2.cvtColor(grey_image, cv2.COLOR_GRAY2BGR)
