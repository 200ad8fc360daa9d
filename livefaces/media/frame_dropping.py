"""Frame dropping, which keeps the latency of a live stream low when the CPU cannot decode every packet."""

from collections.abc import Iterator
from threading import Semaphore
from time import monotonic, sleep

import av

from livefaces.concurrency import CPU_COUNT

# The decode backlog (seconds of almost uninterrupted decoding) above which packets are assumed to be queuing up.
MAX_BACKLOG_SECONDS = 0.5
# The seconds of estimated decoding delay that each idle second cancels. A stream's decoder can thus be busy 5/6 of
# the time without dropping frames.
BACKLOG_DRAIN_RATIO = 5

# Limits concurrent decoding across streams; more decoders would only take CPU time from the analysis thread.
_decoder_semaphore = Semaphore(CPU_COUNT)


class FrameDropper:
    """A decoder wrapper for one stream that drops packets while the estimated decode backlog is too large.

    Decoding resumes only at a key frame, because the other frames depend on earlier ones.
    """

    def __init__(self) -> None:
        # The `time.monotonic` time of the last dropped packet. A dropped packet proves that the camera is connected.
        self.last_drop_time = 0.0
        self._backlog_seconds = 0.0
        self._last_update_time = monotonic()
        self._key_frame_count = 0
        self._is_dropping = False

    def decode_packet(self, stream: av.VideoStream, packet: av.Packet[av.VideoStream]) -> Iterator[av.VideoFrame]:
        """Yield the frames of `packet`, or nothing if it is dropped.

        The time that the caller spends on each frame, such as for resizing, also adds to the backlog.
        """
        self._record_idle_time()  # the time since the last update was spent waiting for `packet`
        self._key_frame_count += packet.is_keyframe
        # Some encoders send only one key frame; dropping a packet from such a stream would stop it permanently.
        is_backlog_too_large = self._backlog_seconds > MAX_BACKLOG_SECONDS and self._key_frame_count > 1
        if is_backlog_too_large or (self._is_dropping and not packet.is_keyframe):
            self._is_dropping = True
            self.last_drop_time = monotonic()
            return
        if self._is_dropping:
            stream.cctx.flush_buffers()  # the frames buffered in the decoder are stale
            self._is_dropping = False
        with _decoder_semaphore:
            decoded_frames = stream.decode(packet)
        yield from decoded_frames
        self._record_busy_time()

    def sleep_as_idle(self, seconds: float) -> None:
        """Sleep for `seconds`, and count that time as idle instead of adding it to the backlog."""
        self._record_busy_time()
        sleep(seconds)
        self._record_idle_time()

    def _record_busy_time(self) -> None:
        self._update_backlog(growth_rate=1)

    def _record_idle_time(self) -> None:
        self._update_backlog(growth_rate=-BACKLOG_DRAIN_RATIO)

    def _update_backlog(self, growth_rate: float) -> None:
        """Add `growth_rate` times the seconds elapsed since the last update to the backlog."""
        now = monotonic()
        self._backlog_seconds = max(self._backlog_seconds + growth_rate * (now - self._last_update_time), 0)
        self._last_update_time = now
