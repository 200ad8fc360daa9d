"""References to faces in a video. They are stored instead of face images, whose pixels can be decoded again."""

import zlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from threading import Event
from typing import Self

from msgspec import Struct

from livefaces.config import Config
from livefaces.detection.pose import Pose
from livefaces.errors import SourceError
from livefaces.media.video import RepeatedFrame, open_video
from livefaces.types import Box, Frame

# The largest difference at which two timestamps denote the same frame. It is much shorter than a frame interval.
TIMESTAMP_TOLERANCE_SECONDS = 1e-4
# The shortest time between two requested frames that is skipped by seeking instead of decoding. A shorter seek would
# usually land on an already decoded keyframe.
MIN_SEEK_DISTANCE_SECONDS = 5.0


class FaceLocation(Struct, frozen=True, array_like=True):
    """The timestamp and pose of a sampled face. It contains no pixels and no embedding."""

    time: float
    pose: Pose
    neighbours: list[Box]  # The boxes of the other faces that a crop of this face would include.
    checksum: int  # The CRC-32 of the face's pixels, which verifies that a frame decoded later is the same one.

    @classmethod
    def from_frame(cls, frame: Frame, pose: Pose, neighbours: list[Box]) -> Self:
        decoded_frame = frame.decoded_frame if isinstance(frame, RepeatedFrame) else frame
        return cls(frame.time, Pose(*map(float, pose)), neighbours, _compute_face_checksum(decoded_frame, pose))

    def matches_frame(self, frame: Frame) -> bool:
        is_same_time = abs(frame.time - self.time) < TIMESTAMP_TOLERANCE_SECONDS
        return is_same_time and _compute_face_checksum(frame, self.pose) == self.checksum


def read_frames_at(
    source: str, locations: Iterable[FaceLocation], config: Config, stop_event: Event | None = None
) -> Iterator[tuple[FaceLocation, Frame]]:
    """Yield each of `locations` with its frame from `source`, in timestamp order, until `stop_event` is set.

    Raise `SourceError` if the video no longer contains one of the frames.
    """
    pending_locations = deque(sorted(locations, key=lambda location: location.time))
    # The first pass seeks. The second decodes sequentially, because some files are not seekable and some have different
    # timestamps after a seek.
    for allow_seeking in True, False:
        if not pending_locations:
            return
        error_context = suppress(SourceError) if allow_seeking else nullcontext()
        with error_context, closing(_decode_frames(pending_locations, source, config, allow_seeking)) as frames:
            for frame in frames:
                while pending_locations and pending_locations[0].matches_frame(frame):
                    yield pending_locations.popleft(), frame
                if not pending_locations or (stop_event and stop_event.is_set()):
                    return
                if frame.time > pending_locations[0].time:
                    break
    raise SourceError("the video has changed since it was processed")


def _decode_frames(
    pending_locations: deque[FaceLocation], source: str, config: Config, allow_seeking: bool
) -> Generator[Frame]:
    """Yield the frames of `source` up to the first of `pending_locations`, which the caller pops as it finds them.

    With `allow_seeking`, long gaps are skipped until a seek lands too far back to save decoding time.
    """
    time_before_seek = 0.0
    while True:
        seek_target_location = pending_locations[0]
        start_time = seek_target_location.time if allow_seeking else 0
        with open_video(source, rotate=config.rotate, stretch=config.stretch, start=start_time) as video:
            for frame in video:
                allow_seeking &= frame.time > time_before_seek - MIN_SEEK_DISTANCE_SECONDS
                yield frame
                if (
                    allow_seeking
                    and pending_locations[0] is not seek_target_location
                    and pending_locations[0].time > frame.time + MIN_SEEK_DISTANCE_SECONDS
                ):
                    time_before_seek = frame.time
                    break
            else:
                return


def _compute_face_checksum(frame: Frame, pose: Pose) -> int:
    return zlib.crc32(frame.grey[pose.box.slices].tobytes())
