"""The output that records the annotated video."""

from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from livefaces.concurrency import SerialExecutor
from livefaces.errors import SourceError
from livefaces.media.video import open_video_file
from livefaces.outputs.base import Output, SourceEvent, View
from livefaces.outputs.encoder import CONTAINER_FORMATS, Encoder
from livefaces.outputs.paths import check_outputs, check_suffix
from livefaces.redaction.mask import LookaheadBuffer, Mask

# The frame rate declared in a live recording. It is only a hint for players: each frame has its own timestamp.
NOMINAL_LIVE_FRAME_RATE = Fraction(30)
# The maximum number of frames that may wait for the video encoder, for a live source and for a file.
MAX_QUEUED_LIVE_FRAMES = 15
MAX_QUEUED_FILE_FRAMES = 4


class Recording(Output):
    """An output that encodes H.264 video with boxes and names in a background thread. A file's audio is copied."""

    def __init__(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._path = Path(path)
        check_suffix(self._path, CONTAINER_FORMATS)
        check_outputs([self._path], [], overwrite)
        self._exit_stack = ExitStack()
        self._last_view: View | None = None
        self._lookahead_buffer: LookaheadBuffer | None = None
        self._has_source_ended = False

    def __exit__(self, *exc_info: object) -> None:
        with self._exit_stack:
            if self._lookahead_buffer:
                self._enqueue_masked_frames(self._lookahead_buffer.flush_masks())
            if self._last_view and not self._has_source_ended:
                self._executor.enqueue_job(self._encoder.stop_audio)

    def on_frame(self, view: View) -> None:
        if self._last_view is None:
            self._open_encoder(view)
        self._last_view = view
        if self._lookahead_buffer and view.mask:
            self._enqueue_masked_frames(self._lookahead_buffer.add_mask(view.mask))
        # Drop a live frame if the encoder's queue is full; the other frames' timestamps keep the timing correct.
        elif view.video_file or not self._executor.is_full:
            self._executor.enqueue_job(partial(self._encode_view, view))

    def on_source(self, event: SourceEvent) -> None:
        self._has_source_ended = event.kind == "ended"

    def _open_encoder(self, first_view: View) -> None:
        check_outputs([self._path], [first_view.origin.source], overwrite=True)
        video = first_view.video_file
        frame_rate = video.frame_rate if video else NOMINAL_LIVE_FRAME_RATE
        audio_source = Path(video.label) if video else None
        self._encoder = self._exit_stack.enter_context(Encoder(self._path, frame_rate, audio_source, live=not video))
        if video and first_view.mask:
            # A frame's blur mask is final only after later frames have been analysed. Decoding the file a second time
            # uses less memory than buffering the frames until then.
            reopened_video = self._exit_stack.enter_context(open_video_file(video.label, video.transform))
            self._second_pass_frames = iter(reopened_video)
            self._lookahead_buffer = LookaheadBuffer()
        queue_capacity = MAX_QUEUED_FILE_FRAMES if video else MAX_QUEUED_LIVE_FRAMES
        self._executor = self._exit_stack.enter_context(SerialExecutor(queue_capacity))

    def _encode_view(self, view: View) -> None:
        if view.mask or not self._encoder.write_with_faces(view.frame, view.faces):
            self._encoder.write_image(view.picture, view.frame.time)

    def _enqueue_masked_frames(self, final_masks: list[Mask]) -> None:
        """Decode the frame of each of `final_masks` a second time, and queue it for encoding with that mask."""
        assert self._last_view
        for mask in final_masks:
            # Find the mask's frame by timestamp, because the first decoding pass may have started mid-file.
            frame = next((frame for frame in self._second_pass_frames if frame.time == mask.time), None)
            if frame is None:
                raise SourceError("the file changed while it was being read; process it again")
            masked_view = replace(self._last_view, frame=frame, mask=mask)
            self._executor.enqueue_job(partial(self._encode_view, masked_view))
