"""Create a copy of a photo with a bounding box and a name drawn on each face."""

from pathlib import Path

import cv2

from livefaces.errors import SourceError
from livefaces.file_io import write_atomic
from livefaces.media.images import PhotoFile, open_photo
from livefaces.outputs.drawing import draw_faces
from livefaces.recognition.recogniser import Recogniser
from livefaces.redaction.mask import MaskGenerator
from livefaces.types import Face, Frame, Image

PHOTO_SUFFIXES = ".jpg", ".jpeg", ".png"


def annotate_photo(photo: PhotoFile, recogniser: Recogniser, *, shrink: bool = False) -> tuple[Image, list[Face]]:
    """Return the annotated BGR image of `photo`, blurred according to the `blur` setting, and its faces.

    `shrink` is passed to `open_photo`.
    """
    with open_photo(photo, colour=True, shrink=shrink) as image:
        frame = Frame.of(image.copy())
        faces = recogniser.identify(frame.grey)
        if blur_mask := MaskGenerator(recogniser.config.blur).generate_mask(frame, faces):
            blur_mask.blur_image(frame.image)
        draw_faces(frame.image, blur_mask.faces if blur_mask else faces)
        return frame.image, faces


def save_annotated_photo(photo: PhotoFile, recogniser: Recogniser, path: Path) -> list[Face]:
    """Write the annotated copy of `photo` to `path`, in the format of its suffix, and return the detected faces."""
    image, faces = annotate_photo(photo, recogniser)
    is_encoded, encoded_image = cv2.imencode(path.suffix, image)
    if not is_encoded:
        height, width = image.shape[:2]
        raise SourceError(f"{width}x{height} pixels is too wide or too high for a {path.suffix} file; scale it down")
    write_atomic(path, encoded_image.tobytes(), durable=False)
    return faces
