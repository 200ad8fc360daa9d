"""Helpers shared by the enrolment tests."""

from livefaces import Frame, open_video

LOOP_FRAME_RATE = 8
SEGMENT_SECONDS = 3
# Directories of real videos under LIVEFACES_DATA/video. Each pair is two different people from one data set:
# "talkers" are filmed while speaking, and "signers" while using sign language.
TALKER_PAIR = ("talkers/t01", "talkers/t02")
SIGNER_PAIR = ("signers/A", "signers/B")


def loop_video(path, seconds=20):
    """Return frames that play the short video at `path` forwards and backwards for `seconds`, to simulate a camera."""
    with open_video(path) as video:
        loop_images = [frame.image for frame in video][::3]
    loop_images += loop_images[-2:0:-1]
    frame_count = seconds * LOOP_FRAME_RATE
    return (
        Frame.of(loop_images[frame_index % len(loop_images)], frame_index, frame_index / LOOP_FRAME_RATE)
        for frame_index in range(frame_count)
    )


def join_two_people(data, person_directories, gap_seconds):
    """Return frames that show each of two people for `SEGMENT_SECONDS`, separated by `gap_seconds` of black."""
    video_paths = [min((data / "video" / directory).iterdir()) for directory in person_directories]
    first_person_images, second_person_images = (
        [frame.image for frame in loop_video(path, SEGMENT_SECONDS)] for path in video_paths
    )
    black_images = [first_person_images[0] * 0] * LOOP_FRAME_RATE * gap_seconds
    joined_images = first_person_images + black_images + second_person_images
    return [
        Frame.of(image, frame_index, frame_index / LOOP_FRAME_RATE) for frame_index, image in enumerate(joined_images)
    ]
