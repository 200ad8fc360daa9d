"""Measure how user corrections change accuracy: "this is NAME" on a later day, and "not NAME" on a lookalike.

python -m benchmarks.corrections DATA    (the directory that contains faces/georgia-tech and faces/jaffe)
"""

import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import compress, groupby
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.video import get_empty_recogniser
from livefaces import Config, LivefacesError, People, read_photo
from livefaces.detection.pyramid import Pyramid
from livefaces.enrolment.files import extract_photo_sample
from livefaces.types import to_grey

ENROLLED_PHOTO_COUNT = 5  # the number of photos from which each person is first enrolled
CONFIRMED_PHOTO_COUNT = 2  # the number of photos of a later day that the user confirms for each person


@cache
def load_face_crop(photo):
    """Return the crop of the first face detected in `photo`, or None if there is none."""
    recogniser = get_empty_recogniser()
    pyramid = Pyramid(to_grey(read_photo(photo)))
    poses = recogniser.detect_faces(pyramid)
    return recogniser.crop_and_score(pyramid, poses[0])[0] if poses else None


@cache
def load_sample_jpeg(photo):
    """Return the JPEG that enrolment would save for `photo`, or None if enrolment rejects it."""
    try:
        return extract_photo_sample(photo, get_empty_recogniser()).jpeg
    except LivefacesError:
        return None


def load_sample_jpegs(photos):
    return list(filter(None, map(load_sample_jpeg, photos)))


def identify_photos(people, photos):
    """Return the name that the current gallery of `people` gives to each of `photos`, or None for no name."""
    recogniser = people.refresh_recogniser()
    return [
        None if crop is None else recogniser.decision_policy.decide_match(recogniser.score_crop(crop)).name
        for crop in map(load_face_crop, photos)
    ]


def group_photos_by_day(person_directory):
    """Return one list of photos for each day. The day is the second hyphen-separated field of the file name."""
    day_groups = groupby(sorted(person_directory.iterdir()), lambda photo: photo.stem.split("-")[1])
    return [list(photos) for _, photos in day_groups]


def measure_confirmations(dataset_directory, gallery_directory):
    """Enrol each person from their first day, then add two photos of the later day that has the most photos."""
    people = People(gallery_directory)
    later_photos_by_person = {}
    for person_directory in sorted(dataset_directory.iterdir()):
        first_day_photos, *later_day_photo_lists = group_photos_by_day(person_directory)
        people.gallery.add_samples(person_directory.name, load_sample_jpegs(first_day_photos[:ENROLLED_PHOTO_COUNT]))
        largest_day_photos = max(later_day_photo_lists, key=len, default=[])
        if len(largest_day_photos) > CONFIRMED_PHOTO_COUNT:
            later_photos_by_person[person_directory.name] = largest_day_photos

    def print_error_counts(label):
        name_pairs = [
            (expected_name, predicted_name)
            for expected_name, photos in later_photos_by_person.items()
            for predicted_name in identify_photos(people, photos[CONFIRMED_PHOTO_COUNT:])
        ]
        missed_count = sum(predicted_name != expected_name for expected_name, predicted_name in name_pairs)
        wrong_name_count = sum(
            predicted_name not in (expected_name, None) for expected_name, predicted_name in name_pairs
        )
        print(
            f"georgia-tech, {label}: {missed_count} of {len(name_pairs)} later-day photos missed,"
            f" {wrong_name_count} wrongly named"
        )

    print_error_counts("before")
    for name, photos in later_photos_by_person.items():
        people.gallery.add_samples(name, load_sample_jpegs(photos[:CONFIRMED_PHOTO_COUNT]))
    print_error_counts(f"after {CONFIRMED_PHOTO_COUNT} confirmed")


def measure_denials(dataset_directory, galleries_directory):
    """Enrol each person alone, then store each impostor's first falsely matched photo as a face never to name."""
    photos_by_person = {path.name: sorted(path.iterdir()) for path in sorted(dataset_directory.iterdir())}
    outcome_counts = Counter()
    max_lost_match_fraction = 0
    for name, photos in photos_by_person.items():
        people = People(galleries_directory / name, Config(strictness="lenient"))
        people.gallery.add_samples(name, load_sample_jpegs(photos[:ENROLLED_PHOTO_COUNT]))
        genuine_probes = photos[ENROLLED_PHOTO_COUNT:]
        baseline_match_count = identify_photos(people, genuine_probes).count(name)
        false_matches_by_impostor = [
            list(compress(impostor_photos, identify_photos(people, impostor_photos)))
            for impostor, impostor_photos in photos_by_person.items()
            if impostor != name
        ]
        for denied_photo, *remaining_photos in filter(None, false_matches_by_impostor):
            stranger_id = people.gallery.add_stranger(load_sample_jpegs([denied_photo]))
            lost_match_count = baseline_match_count - identify_photos(people, genuine_probes).count(name)
            outcome_counts.update(
                trials=1,
                false_matches_before=len(remaining_photos),
                false_matches_after=identify_photos(people, remaining_photos).count(name),
                genuine_probes=len(genuine_probes),
                genuine_matches_lost=lost_match_count,
            )
            max_lost_match_fraction = max(max_lost_match_fraction, lost_match_count / len(genuine_probes))
            # The stranger is missing from the gallery if `denied_photo` produced no sample.
            if stranger_id in people.strangers():
                people.remove_stranger(stranger_id)
    print(
        f"jaffe, {outcome_counts['trials']} lookalikes denied once:"
        f" {outcome_counts['false_matches_after']} of {outcome_counts['false_matches_before']}"
        " other false matches remain;"
        f" the enrolled person lost {outcome_counts['genuine_matches_lost']}"
        f" of {outcome_counts['genuine_probes']} photos (worst trial {max_lost_match_fraction:.0%})"
    )


def main(data_directory):
    with tempfile.TemporaryDirectory() as galleries_directory, threadpool_limits(1):
        measure_confirmations(data_directory / "faces/georgia-tech", Path(galleries_directory, "georgia-tech"))
        measure_denials(data_directory / "faces/jaffe", Path(galleries_directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
