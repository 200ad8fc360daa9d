"""Measure how many occluded or truncated faces pass the quality check, and how often those match impostors.

python -m benchmarks.occlusion DATA

In each trial, the enrolled person and the impostors have the same occlusion.
"""

import sys
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.video import get_empty_recogniser
from livefaces import Config
from livefaces.detection.pyramid import Pyramid
from livefaces.media.images import read_grey_photo
from livefaces.pretrained import load_thresholds
from livefaces.recognition.feature_extractor import FeatureBatch
from livefaces.recognition.model import Model
from livefaces.recognition.thresholds import SIMILARITY_THRESHOLD

PERSON_COUNT = 25
PHOTOS_PER_PERSON = 3
# An offset from the face's centre, in face sizes, that is large enough to lie outside every photo.
OFF_IMAGE = 9


class Occlusion(NamedTuple):
    """A hidden rectangle. Its sides are offsets from the face's centre, in face sizes."""

    # How the rectangle is hidden: "cloth" fills it with a texture, "blank" with uniform grey, and "edge" crops it off.
    kind: Literal["cloth", "blank", "edge"]
    left: float
    top: float
    right: float
    bottom: float


OCCLUSIONS = {
    "nothing": Occlusion("cloth", OFF_IMAGE, OFF_IMAGE, OFF_IMAGE, OFF_IMAGE),
    "edge through an eye": Occlusion("edge", 0.2, -OFF_IMAGE, OFF_IMAGE, OFF_IMAGE),
    "edge beside an eye": Occlusion("edge", 0.32, -OFF_IMAGE, OFF_IMAGE, OFF_IMAGE),
    "edge through the forehead": Occlusion("edge", -OFF_IMAGE, -OFF_IMAGE, OFF_IMAGE, -0.42),
    "edge through the chin": Occlusion("edge", -OFF_IMAGE, 0.4, OFF_IMAGE, OFF_IMAGE),
    "mask": Occlusion("cloth", -0.45, 0.05, 0.45, OFF_IMAGE),
    "half behind cloth": Occlusion("cloth", 0.05, -OFF_IMAGE, OFF_IMAGE, OFF_IMAGE),
    "scarf to the mouth": Occlusion("cloth", -OFF_IMAGE, 0.33, OFF_IMAGE, OFF_IMAGE),
    "cap to the brows": Occlusion("cloth", -OFF_IMAGE, -OFF_IMAGE, OFF_IMAGE, -0.22),
    "blank panel to a pupil": Occlusion("blank", 0.15, -OFF_IMAGE, OFF_IMAGE, OFF_IMAGE),
}


def apply_occlusion(grey, occlusion):
    """Return `grey` with `occlusion` applied to its first detected face."""
    pose = get_empty_recogniser().detect_faces(Pyramid(grey))[0]
    left, right = (max(round(pose.x + offset * pose.size), 0) for offset in (occlusion.left, occlusion.right))
    top, bottom = (max(round(pose.y + offset * pose.size), 0) for offset in (occlusion.top, occlusion.bottom))
    if occlusion.kind == "edge":
        if left:
            return np.ascontiguousarray(grey[:, :left])
        return np.ascontiguousarray(grey[:top] if top else grey[bottom:])
    cloth_texture = cv2.GaussianBlur(np.random.default_rng(left).normal(150, 8, grey.shape), (0, 0), 1)
    occluded_image = grey.copy()
    occluded_image[top:bottom, left:right] = cloth_texture[top:bottom, left:right] if occlusion.kind == "cloth" else 120
    return occluded_image


def extract_valid_faces(images):
    """Return the features of the first face in each of `images`, omitting faces that fail the quality check."""
    recogniser = get_empty_recogniser()
    faces = []
    for pyramid in map(Pyramid, images):
        for pose in recogniser.detect_faces(pyramid)[:1]:
            crop, scores = recogniser.crop_and_score(pyramid, pose)
            if not recogniser.decision_policy.check_face_quality(scores):
                faces.append(recogniser.feature_extractor.extract_features(crop))
    return faces


def run_trial(data_directory, occlusion):
    """Enrol each person alone, and return the counts of valid faces, false matches and impostor comparisons."""
    faces_by_person = []
    for person_directory in sorted(data_directory.glob("faces/essex94/*"))[:PERSON_COUNT]:
        photos = sorted(person_directory.iterdir())[:PHOTOS_PER_PERSON]
        faces_by_person.append(
            extract_valid_faces([apply_occlusion(read_grey_photo(photo), occlusion) for photo in photos])
        )
    false_match_flags = []
    for enrolled_faces in filter(None, faces_by_person):
        model = Model.fit({"": FeatureBatch.from_features(enrolled_faces)}, {}, Config(), load_thresholds(Config()))
        impostor_faces = [face for faces in faces_by_person if faces is not enrolled_faces for face in faces]
        false_match_flags += [model.score_face(face).similarities[0] > SIMILARITY_THRESHOLD for face in impostor_faces]
    return sum(map(len, faces_by_person)), sum(false_match_flags), len(false_match_flags)


def main(data_directory):
    for occlusion_name, occlusion in OCCLUSIONS.items():
        valid_face_count, false_match_count, comparison_count = run_trial(data_directory, occlusion)
        print(
            f"{occlusion_name:26} {valid_face_count:2} of {PERSON_COUNT * PHOTOS_PER_PERSON} pass;"
            f" impostors named {false_match_count} of {comparison_count}",
            flush=True,
        )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
