"""Extraction of sample sets from enrolment inputs: photos, arrays, videos and directories."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path
from threading import Event
from typing import IO, Any

import numpy as np

from livefaces.concurrency import CPU_COUNT, prefetch_map
from livefaces.enrolment.outcome import SampleSet, SkippedInput
from livefaces.enrolment.sample import Sample, extract_sample
from livefaces.enrolment.video import DEFAULT_SELECTOR, FaceSelector, extract_video_samples
from livefaces.errors import LivefacesError, NotVideoError, SourceError, UnreadableError, UsageError
from livefaces.gallery.storage import MAX_SAMPLES_PER_PERSON
from livefaces.media.images import is_photo, open_photo, walk_files
from livefaces.media.video import open_video
from livefaces.outputs.paths import deduplicate_names
from livefaces.recognition.recogniser import Recogniser
from livefaces.types import Image

# The path of a photo, a video or a directory; a BGR or grey image; or a photo opened in binary mode.
EnrolmentInput = str | Path | Image | IO[bytes]
# A function like `tqdm`, which takes an iterator and its length, and yields the same items while reporting progress.
Progress = Callable[[Iterator[Any], int], Iterable[Any]]


class NoUsableInputError(SourceError):
    """No input yielded a sample. `skipped` holds the reason for each input."""

    def __init__(self, skipped: list[SkippedInput]) -> None:
        summary = f"none of the {len(skipped)} files is usable; " if len(skipped) > 1 else ""
        first_reason = skipped[0] if skipped else "there is no photo or video"
        super().__init__(f"{summary}{first_reason}; nothing was saved")
        self.skipped = skipped


def read_sample_sets(
    inputs: Iterable[EnrolmentInput | Sequence[EnrolmentInput]],
    recogniser: Recogniser,
    selector: FaceSelector = DEFAULT_SELECTOR,
    progress: Progress = lambda results, total: results,
) -> tuple[list[SampleSet], list[SkippedInput]]:
    """Return a sample set for each usable photo or video in `inputs`, and the inputs that were skipped.

    Raise NoUsableInputError if all of them are skipped.
    """
    sources = list(_flatten_inputs(inputs))
    if len(sources) > MAX_SAMPLES_PER_PERSON:
        raise LivefacesError(
            f"{len(sources)} files are more than the limit of {MAX_SAMPLES_PER_PERSON} pictures a person; choose fewer"
        )
    if selector != DEFAULT_SELECTOR and len(sources) > 1:
        raise UsageError(f"--at and --face apply to one video or photo, not to {len(sources)}; enrol them one by one")

    # Phones upload many photos under the same file name.
    input_labels = deduplicate_names(map(_get_input_label, count(1), sources), "{} ({})")
    stop_event = Event()
    labelled_inputs = zip(input_labels, sources, strict=True)
    pending_read_results = prefetch_map(
        lambda job: _read_sample_set(*job, recogniser, selector, stop_event), labelled_inputs, CPU_COUNT, stop_event
    )
    results = list(progress(pending_read_results, len(sources)))
    sample_sets = [read_result for read_result in results if isinstance(read_result, SampleSet)]
    skipped_inputs = [read_result for read_result in results if isinstance(read_result, SkippedInput)]
    if not sample_sets:
        raise NoUsableInputError(skipped_inputs)
    return sample_sets, skipped_inputs


def extract_photo_sample(
    photo: EnrolmentInput, recogniser: Recogniser, selector: FaceSelector = DEFAULT_SELECTOR
) -> Sample:
    """Return a sample of the face that `selector` selects in `photo`. Raise SourceError if there is no usable one."""
    image_context = nullcontext(photo) if isinstance(photo, np.ndarray) else open_photo(photo, colour=True)
    with image_context as image:
        face_box, all_face_boxes = selector.select_face(image, recogniser)
        return extract_sample(image, face_box, all_face_boxes, recogniser)


def _read_sample_set(
    label: str, source: EnrolmentInput, recogniser: Recogniser, selector: FaceSelector, stop_event: Event
) -> SampleSet | SkippedInput:
    try:
        if isinstance(source, Path | BytesIO) and not is_photo(source):
            config = recogniser.config
            with open_video(source, rotate=config.rotate, stretch=config.stretch, start=selector.start_time) as video:
                sample_set = extract_video_samples(video, recogniser, selector, stop_event)
                return replace(sample_set, label=label, file_warning=video.warning)
        if selector.at is not None:
            raise UsageError(f"{label} is not a video; leave out --at")
        return SampleSet(label, [extract_photo_sample(source, recogniser, selector)])
    except NotVideoError:  # a file is opened as a video only after it has failed the photo check
        return SkippedInput(label, "not a picture or a video, or damaged", is_unreadable=True)
    except SourceError as error:
        return SkippedInput(label, str(error), isinstance(error, UnreadableError))


def _flatten_inputs(inputs: Iterable[EnrolmentInput | Sequence[EnrolmentInput]]) -> Iterator[EnrolmentInput]:
    """Yield the individual files and images in `inputs`, expanding nested sequences and directories."""
    for source in inputs:
        if isinstance(source, str | Path):
            path = Path(source)
            if not source or not path.exists():  # Path("") would refer to the working directory.
                raise SourceError(f"{source}: no such file or folder; nothing was saved")
            yield from walk_files(path) if path.is_dir() else [path]
        elif isinstance(source, list | tuple):
            yield from _flatten_inputs(source)
        elif isinstance(source, np.ndarray) or hasattr(source, "read"):
            yield source  # type: ignore[misc]
        else:
            raise UsageError(f"expected a path, an array or an open file, not {type(source).__name__}")


def _get_input_label(number: int, source: EnrolmentInput) -> str:
    """Return the path or file name of `source` for messages, or "picture `number`" if it has neither."""
    return str(source if isinstance(source, Path) else getattr(source, "name", f"picture {number}"))
