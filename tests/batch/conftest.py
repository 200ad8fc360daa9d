import shutil

import pytest

from tests.support.scenes import ADA, CY, STRANGER, render_portrait, render_scene, save_clip

PEOPLE_BY_VIDEO = {"a/cam.mp4": [STRANGER], "b/cam.mp4": [CY, STRANGER], "b/ada.mkv": [ADA, CY]}


@pytest.fixture(scope="session")
def _cached_video_directory(tmp_path_factory):
    recordings_directory = tmp_path_factory.mktemp("recordings")
    for relative_path, people in PEOPLE_BY_VIDEO.items():
        face_placements = [
            (render_portrait(person, size=80), 80 + 160 * person_index, 120)
            for person_index, person in enumerate(people)
        ]
        image = render_scene(*face_placements, shape=(240, 320))
        video_path = recordings_directory / relative_path
        video_path.parent.mkdir(exist_ok=True)
        save_clip(video_path, lambda time, image=image: image, 1.2, frame_rate=10)
    return recordings_directory


@pytest.fixture
def video_directory(_cached_video_directory):
    """Create `videos/` with three short videos of Ada, who is enrolled, and of two strangers who appear twice each."""
    shutil.copytree(_cached_video_directory, "videos")
