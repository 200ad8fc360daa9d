"""Load the faces of the labelled photo and video sets. The crops are cached on disk, as detection takes minutes."""

import pickle
import tempfile
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from benchmarks.video import get_empty_recogniser
from livefaces import open_video
from livefaces.detection.alignment import crop_network_input
from livefaces.detection.pyramid import Pyramid
from livefaces.enrolment.video import extract_video_samples
from livefaces.errors import SourceError
from livefaces.evaluation.dataset import list_dataset_photos
from livefaces.media.images import decode_grey_photo, read_grey_photo
from livefaces.recognition.decision import check_face_quality
from livefaces.recognition.feature_extractor import FeatureExtractor
from livefaces.recognition.recogniser import find_primary_face
from livefaces.tracking.tracker import Tracker

PHOTO_SETS = ("georgia-tech", "yale", "fei", "essex94", "lfw", "jaffe", "muct")
VIDEO_SETS = ("days", "talkers", "signers")
# The directory of cached face crops. Delete the directory after changing the detector.
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "livefaces-labelled"


def get_recording_day(clip_name):
    """Return the prefix of `clip_name` that identifies its day in the `days` set: "day1" for "day1-glasses"."""
    return clip_name[:4]


def load_dataset_crops(data_directory):
    """Return the photo sets and the video sets, each keyed by set name. A face is a (crop, network input) pair.

    A photo set maps each person to their faces. A video set maps (person, clip name) to two lists of faces: the
    clip's enrolment samples and the tracker's observations.
    """
    photo_sets = {
        dataset_name: _load_cached(data_directory, dataset_name, _crop_photo_set) for dataset_name in PHOTO_SETS
    }
    video_sets = {dataset_name: load_video_crops(data_directory, dataset_name) for dataset_name in VIDEO_SETS}
    return photo_sets, video_sets


def load_video_crops(data_directory, name):
    """Return the video set `name`, in the format of `load_dataset_crops`."""
    return _load_cached(data_directory, name, _crop_video_set)


def load_bioid_crops(data_directory):
    """Return the faces of the `bioid` set, keyed by (person, day)."""
    return _load_cached(data_directory, "bioid-by-day", _crop_bioid_days)


def extract_dataset_features(data_directory, feature_extractor: FeatureExtractor):
    """Return the sets of `load_dataset_crops` with the `FaceFeatures` of the valid faces in place of the crops.

    Each photo set becomes a list with one entry for each person who has a valid face.
    """

    def extract_valid_features(crops):
        faces = [feature_extractor.extract_features(crop, network_input) for crop, network_input in crops]
        return [face for face in faces if not check_face_quality(face, feature_extractor.config)]

    photo_crops, video_crops = load_dataset_crops(data_directory)
    photo_sets = {
        dataset_name: [faces for faces in map(extract_valid_features, crops_by_person.values()) if faces]
        for dataset_name, crops_by_person in photo_crops.items()
    }
    video_sets = {
        dataset_name: {
            clip_key: [*map(extract_valid_features, crop_lists)] for clip_key, crop_lists in crops_by_clip.items()
        }
        for dataset_name, crops_by_clip in video_crops.items()
    }
    return photo_sets, video_sets


def _load_cached(data_directory, name, crop_dataset):
    CACHE_DIRECTORY.mkdir(0o700, exist_ok=True)
    cache_path = CACHE_DIRECTORY / name
    if not cache_path.exists():
        cache_path.write_bytes(pickle.dumps(crop_dataset(data_directory, name)))
    return pickle.loads(cache_path.read_bytes())


def _crop_bioid_days(data_directory, _name):
    photo_paths = sorted(data_directory.glob("faces/bioid/*/day*.jpg"))
    paths_by_day = groupby(photo_paths, lambda path: (path.parent.name, get_recording_day(path.name)))
    return {
        person_and_day: _crop_primary_faces(map(read_grey_photo, day_paths))
        for person_and_day, day_paths in paths_by_day
    }


def _crop_photo_set(data_directory, name):
    photos_by_person = list_dataset_photos(data_directory / "faces" / name)
    return {
        person: _crop_primary_faces(map(read_grey_photo, photo_paths))
        for person, photo_paths in photos_by_person.items()
    }


def _crop_video_set(data_directory, name):
    clips = sorted(data_directory.glob(f"video/{name}/*/*"))
    return {(clip.parent.name, clip.stem): _crop_clip_faces(clip) for clip in clips}


def _crop_clip_faces(clip):
    """Return two lists of face crops from `clip`: the enrolment samples, and the largest face as the tracker saw it."""
    with open_video(clip) as video:
        frames = list(video)
    tracker = Tracker(get_empty_recogniser())
    observation_crops = []
    for frame in frames:
        if faces := tracker.process(frame):
            largest_face = max(faces, key=lambda face: face.box.width)
            observation = tracker.get_latest_observation(largest_face.track)
            if observation.time == frame.time:
                observation_crops.append((observation.crop, crop_network_input(Pyramid(frame.grey), observation.pose)))
    samples = extract_video_samples(frames, get_empty_recogniser()).samples
    return _crop_primary_faces(decode_grey_photo(sample.jpeg) for sample in samples), observation_crops


def _crop_primary_faces(images):
    """Return (crop, network input) for each of `images` that has a primary face."""
    crops = []
    for image in images:
        with suppress(SourceError):
            crops.append(find_primary_face(get_empty_recogniser().detector, image)[1:])
    return crops
