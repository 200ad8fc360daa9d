"""The `explain` function, which draws the gallery's model and the reasons for one face's match."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from livefaces.config import Normalization
from livefaces.detection.pyramid import Pyramid
from livefaces.errors import SourceError
from livefaces.evaluation.plots import (
    GENUINE_COLOUR,
    IMPOSTOR_COLOUR,
    THRESHOLD_COLOUR,
    select_font,
    set_name_tick_labels,
    truncate_name,
    use_plot_style,
)
from livefaces.gallery.trainer import Trainer
from livefaces.media.images import read_grey_photo
from livefaces.outputs.paths import check_outputs, check_suffix
from livefaces.people import People
from livefaces.pretrained import load_background_model
from livefaces.recognition.decision import FaceScores
from livefaces.recognition.descriptors import FaceCrop, compute_pixel_descriptor, normalize_contrast
from livefaces.recognition.duplicates import resolve_duplicate_identities
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.recognition.model import Model
from livefaces.recognition.recogniser import TRUNCATED_FACE_MESSAGE, Recogniser
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, UNKNOWN, Array, Frame, Image, Match

FIGURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")
TILES_PER_ROW = 9
RECONSTRUCTION_COMPONENT_COUNTS = (1, 3, 6, 12, 25, 50, 150)
MAX_NEAREST_PEOPLE = 3
MAX_TILE_NAME_LENGTH = 14
MAX_DISTANCE_BARS = 12
# The most people whose samples are used to draw the gallery's eigenfaces. A larger gallery is subsampled.
MAX_EIGENFACE_PEOPLE = 100

type Tile = tuple[str, Array]  # the caption and the image of one thumbnail in the figure


class _ExplainedFace(NamedTuple):
    crop: Image
    scores: FaceScores
    match: Match


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`."""

    figure: Figure = field(repr=False)
    # The match of the largest face in the photo, as `identify` returns it.
    match: Match | None = None
    # A one-line summary of `match`, with its distance and reconstruction error.
    verdict: str = ""
    face_count: int = 0  # the number of faces in the photo

    @use_plot_style
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the figure to `path`, whose suffix must be one of FIGURE_SUFFIXES."""
        check_suffix(Path(path), FIGURE_SUFFIXES)
        check_outputs([Path(path)], [], overwrite)
        self.figure.savefig(path, dpi=120)


@use_plot_style
def explain(people: People, photo: str | Path | Image | None = None) -> Explanation:
    """Draw the model of `people`, and the match of the largest face in `photo` (a path, or a BGR or grey array)."""
    recogniser = people.refresh_recogniser()
    if photo is None:
        return Explanation(_draw_figure(people.trainer, recogniser, None))

    grey = read_grey_photo(photo) if isinstance(photo, str | Path) else Frame.of(photo, 0, 0).grey
    pyramid = Pyramid(grey)
    poses = recogniser.detect_faces(pyramid)
    if not poses:
        raise SourceError("no face found")
    crops, face_scores = zip(*(recogniser.crop_and_score(pyramid, pose) for pose in poses), strict=True)
    matches = [recogniser.decision_policy.decide_match(scores) for scores in face_scores]
    matches = resolve_duplicate_identities(matches, [scores.tracking_embedding for scores in face_scores])
    largest_face = _ExplainedFace(crops[0], face_scores[0], matches[0])
    return Explanation(
        figure=_draw_figure(people.trainer, recogniser, largest_face),
        match=largest_face.match,
        verdict=_format_verdict(recogniser, largest_face),
        face_count=len(poses),
    )


def _draw_figure(trainer: Trainer, recogniser: Recogniser, face: _ExplainedFace | None) -> Figure:
    """Return a figure with rows of image tiles above the eigenvalue spectrum and, for a `face`, its distances."""
    pixel_eigenfaces = load_background_model().get_whitening("pixels", "equalize").eigenfaces
    tile_rows = _build_tile_rows(trainer, recogniser, pixel_eigenfaces, face)

    # The height of each row of the figure, in inches.
    row_heights_inches = [2] * len(tile_rows) + [3.4]
    figure = Figure((12, sum(row_heights_inches)))
    row_grid_spec = figure.add_gridspec(len(row_heights_inches), height_ratios=row_heights_inches)
    *tile_subfigures, chart_subfigure = [
        figure.add_subfigure(row_grid_spec[index]) for index in range(len(row_heights_inches))
    ]
    for subfigure, (title, tiles) in zip(tile_subfigures, tile_rows, strict=True):
        _draw_tiles(subfigure, title, tiles)

    chart_axes = chart_subfigure.subplots(1, 2 if face else 1, squeeze=False)[0]
    _draw_spectrum(chart_axes[0], recogniser.model.eigenfaces if recogniser.model.names else pixel_eigenfaces)
    if face:
        _draw_distances(chart_axes[1], recogniser, face)
    return figure


def _build_tile_rows(
    trainer: Trainer, recogniser: Recogniser, pixel_eigenfaces: Eigenfaces, face: _ExplainedFace | None
) -> list[tuple[str, list[Tile]]]:
    """Return the title and the tiles of each row of images in the figure."""
    tiles = _build_eigenface_tiles(pixel_eigenfaces.mean, pixel_eigenfaces.components)
    tile_rows = [("Pixel eigenfaces of the reference people: how all faces vary", tiles)]
    if recogniser.model.names:
        tiles = _build_gallery_eigenface_tiles(trainer, recogniser.model, pixel_eigenfaces.mean)
        tile_rows.append(
            ("Your gallery's eigenfaces, which tell who it is, each drawn as the same mix of its photos", tiles)
        )
    if face:
        tiles = _build_reconstruction_tiles(pixel_eigenfaces, face.crop, trainer.config.normalization)
        tile_rows.append(("This face, rebuilt from more and more pixel eigenfaces", tiles))
        if face.match.nearest:
            tiles = _build_nearest_sample_tiles(trainer, recogniser.model, face.scores)
            tile_rows.append(("The closest samples of the nearest people", tiles))
    return tile_rows


def _format_verdict(recogniser: Recogniser, face: _ExplainedFace) -> str:
    policy = recogniser.decision_policy
    match = face.match
    measurement_texts = []
    if match.nearest:
        measurement_texts.append(f"distance to {match.nearest} {match.distance:.3f} (limit {policy.max_distance:.3f})")
    measurement_texts.append(
        f"reconstruction error {match.reconstruction_error:.3f} (limit {policy.config.max_reconstruction_error})"
    )
    identity_label = match.name or f"{UNKNOWN} ({match.rejected})"
    verdict = f"{identity_label}: {', '.join(measurement_texts)}"
    return f"{verdict}; {TRUNCATED_FACE_MESSAGE}" if face.scores.is_truncated else verdict


def _reshape_to_image(pixel_vector: Array) -> Array:
    return pixel_vector.reshape(CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS)


def _build_eigenface_tiles(mean_face: Array, components: Array) -> list[Tile]:
    """Return tiles of `mean_face` and of as many leading `components` as fit in the row."""
    tiles = [("Mean face", _reshape_to_image(mean_face))]
    for eigenface_number, component in enumerate(components[: TILES_PER_ROW - 1], 1):
        tiles.append((f"Eigenface {eigenface_number}", _reshape_to_image(component)))
    return tiles


def _build_gallery_eigenface_tiles(trainer: Trainer, model: Model, background_mean_face: Array) -> list[Tile]:
    """Return tiles that show the eigenfaces of `model` as images, whichever feature type they come from.

    An eigenface is the sum of the samples weighted by their PCA coefficients, so the pixels get the same weights.
    """
    mean_faces_by_person = []
    eigenface_contributions = []
    person_stride = len(model.names) // MAX_EIGENFACE_PEOPLE + 1
    for name in model.names[::person_stride]:
        samples = trainer.load_person_faces(name).values()
        if not samples:
            continue
        pixel_vectors = np.array([compute_pixel_descriptor(FaceCrop(crop)) for crop, _ in samples])
        embeddings = np.array([features.embedding for _, features in samples])
        pca_coefficients = model.eigenfaces.project(embeddings)[:, :TILES_PER_ROW]
        mean_faces_by_person.append(pixel_vectors.mean(axis=0))
        eigenface_contributions.append(pca_coefficients.T @ (pixel_vectors - background_mean_face) / len(samples))
    if not mean_faces_by_person:
        return []
    return _build_eigenface_tiles(np.mean(mean_faces_by_person, axis=0), np.sum(eigenface_contributions, axis=0))


def _build_reconstruction_tiles(pixel_eigenfaces: Eigenfaces, crop: Image, normalization: Normalization) -> list[Tile]:
    """Return tiles of `crop`, of its normalised copy, and of its reconstructions from more and more components."""
    pca_coefficients = pixel_eigenfaces.project(compute_pixel_descriptor(FaceCrop(crop)))
    tiles = [("Crop", crop), (f"Normalised ({normalization})", normalize_contrast(crop, normalization))]
    for component_count in RECONSTRUCTION_COMPONENT_COUNTS:
        reconstruction = pixel_eigenfaces.reconstruct(pca_coefficients[:component_count])
        tiles.append((f"From {component_count}", _reshape_to_image(reconstruction)))
    return tiles


def _build_nearest_sample_tiles(trainer: Trainer, model: Model, scores: FaceScores) -> list[Tile]:
    """Return tiles of the most similar samples of the people who have the highest similarities in `scores`."""
    probe_embedding = scores.features.embedding
    person_indices = np.argsort(-scores.similarities[: len(model.names)])[:MAX_NEAREST_PEOPLE]
    tiles_per_person = TILES_PER_ROW // len(person_indices)
    tiles = []
    for person_index in person_indices:
        name = model.names[person_index]
        samples = sorted(
            trainer.load_person_faces(name).values(), key=lambda sample: -sample[1].embedding @ probe_embedding
        )
        tiles += [(truncate_name(name, MAX_TILE_NAME_LENGTH), crop) for crop, _ in samples[:tiles_per_person]]
    return tiles


def _draw_tiles(subfigure: SubFigure, title: str, tiles: Sequence[Tile]) -> None:
    subfigure.suptitle(title, x=0.005, ha="left", fontweight="bold")
    for tile_index, axes in enumerate(subfigure.subplots(1, TILES_PER_ROW)):
        axes.set_axis_off()
        if tile_index >= len(tiles):
            continue
        caption, image = tiles[tile_index]
        if image.dtype == np.uint8:
            axes.imshow(image, "gray", vmin=0, vmax=255)  # crops keep their original grey levels
        else:
            # Floating-point images, such as eigenfaces, are contrast-stretched to the full grey range.
            axes.imshow(image, "gray")
        axes.set_title(caption, fontproperties=select_font(caption))


def _draw_spectrum(axes: Axes, eigenfaces: Eigenfaces) -> None:
    component_count = len(eigenfaces.components)
    energy_percentages = 100 * eigenfaces.eigenvalues / eigenfaces.eigenvalues.sum()
    axes.semilogy(np.arange(1, len(energy_percentages) + 1), energy_percentages, ".-", color=GENUINE_COLOUR)
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    axes.axvline(component_count, color=THRESHOLD_COLOUR, linestyle="--")
    energy_fraction = eigenfaces.explained_variance_ratio
    title = f"Eigenvalue spectrum: {component_count} components are kept, holding {energy_fraction:.0%}"
    axes.set(title=title, xlabel="Component", ylabel="Share of the energy (%)")


def _draw_distances(axes: Axes, recogniser: Recogniser, face: _ExplainedFace) -> None:
    """Draw a bar chart of the distances from `face` to the nearest enrolled people and stored unnamed faces."""
    decision_policy = recogniser.decision_policy
    match = face.match
    identity_labels = [
        *decision_policy.names,
        *(f"stranger {stranger_id}" for stranger_id in decision_policy.strangers),
    ]
    nearest_indices = np.argsort(-face.scores.similarities)[:MAX_DISTANCE_BARS]
    bar_labels = [identity_labels[index] for index in nearest_indices]
    bar_colours = [GENUINE_COLOUR if label == match.name else IMPOSTOR_COLOUR for label in bar_labels]
    distances = np.maximum(1 - face.scores.similarities[nearest_indices], 0)

    bars = axes.barh(range(len(bar_labels)), distances, 0.6, color=bar_colours)
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    axes.axvline(decision_policy.max_distance, color=THRESHOLD_COLOUR, linestyle="--")
    set_name_tick_labels(axes.yaxis, bar_labels)
    axes.set_xlabel(f"Distance; the dashed threshold is {decision_policy.max_distance:.2f}")
    axes.set_xlim(0, distances.max(initial=1) + 0.1)
    axes.set_ylim(max(len(bar_labels), 4) - 0.4, -0.6)
    title = f"Distance to each person. The answer: {match.name or UNKNOWN}"
    # If the classifier did not choose the person with the smallest distance, the title explains why.
    if match.nearest and match.nearest != bar_labels[0]:
        classifier_name = recogniser.config.classifier
        title += f"\nThe {classifier_name} classifier proposes {match.nearest}, so only they can be named"
    axes.set_title(title, fontproperties=select_font(title.replace("\n", ""), 11))
