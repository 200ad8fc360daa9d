"""Count how many of a thousand impostors get a name from galleries of press photos.

python -m benchmarks.impostors DATA
"""

import random
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.video import get_empty_recogniser
from livefaces import Pipeline
from livefaces.detection.alignment import crop_face
from livefaces.detection.pyramid import Pyramid
from livefaces.media.images import read_grey_photo
from livefaces.recognition.recogniser import Recogniser

TRIAL_COUNT_BY_GALLERY_SIZE = {1: 10, 5: 10, 15: 5}
PHOTOS_PER_PERSON = 5


def extract_first_faces(photos):
    """Return the features of the first face detected in each of `photos`, omitting photos without a face."""
    recogniser = get_empty_recogniser()
    faces = []
    for photo in photos:
        pyramid = Pyramid(read_grey_photo(photo))
        for pose in recogniser.detect_faces(pyramid)[:1]:
            faces.append(recogniser.feature_extractor.extract_features(crop_face(pyramid, pose)))
    return faces


def train_on_photos(person_directories) -> Recogniser:
    """Return a recogniser trained on the first `PHOTOS_PER_PERSON` photos in each of `person_directories`."""
    with tempfile.TemporaryDirectory() as gallery_directory:
        for source_directory in person_directories:
            target_directory = Path(gallery_directory, source_directory.name)
            target_directory.mkdir()
            for photo in sorted(source_directory.iterdir())[:PHOTOS_PER_PERSON]:
                shutil.copy(photo, target_directory)
        return Pipeline.from_gallery(gallery_directory).recogniser


def main(data_directory):
    impostor_photos = sorted(data_directory.glob("strangers/**/*.jpg"))
    impostor_faces = extract_first_faces(impostor_photos)
    person_directories = sorted(data_directory.glob("faces/lfw/*"))
    for gallery_size, trial_count in TRIAL_COUNT_BY_GALLERY_SIZE.items():
        false_match_counts = []
        for seed in range(trial_count):
            recogniser = train_on_photos(random.Random(seed).sample(person_directories, gallery_size))
            matches = [
                recogniser.decision_policy.decide_match(recogniser.model.score_face(face)) for face in impostor_faces
            ]
            false_match_counts.append(sum(bool(match.name) for match in matches))
        print(f"{gallery_size} enrolled: {false_match_counts} of {len(impostor_photos)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
