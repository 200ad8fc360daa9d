"""The name prompts in the window header. A visible prompt receives key presses before the shortcuts do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf

from livefaces.app.window.changes import ChangeController
from livefaces.app.window.grid import CameraGrid
from livefaces.app.window.keys import BACKSPACE, ENTER, ESCAPE, NEXT, PREVIOUS, TAB
from livefaces.app.window.layout import KeyHint, Notice, Portrait
from livefaces.app.window.selection import FaceSelection
from livefaces.enrolment.sample import extract_sample
from livefaces.enrolment.sample_collector import remove_clothing_detections
from livefaces.errors import LivefacesError, SourceError
from livefaces.gallery.names import MAX_NAME_LENGTH
from livefaces.outputs.drawing import MUTED_COLOUR, UNKNOWN_COLOUR
from livefaces.people import People
from livefaces.visits.visitors import Visitor

QUALITY_CHECK_INTERVAL_SECONDS = 1.0  # the interval between quality checks of a selected face that has no usable sample


@dataclass(kw_only=True)
class NamePrompt(ABC):
    """A text field for a name, with completion."""

    people: People
    change_controller: ChangeController
    entered_name: str = ""
    error_message: str = ""
    is_closed: bool = False

    @abstractmethod
    def create_notice(self) -> Notice: ...

    @abstractmethod
    def _submit_name(self) -> None: ...

    def handle_key(self, key: str) -> None:
        self.error_message = ""
        try:
            self._apply_key(key)
        except LivefacesError as error:
            self.error_message = str(error)

    def _apply_key(self, key: str) -> None:
        if key == ESCAPE:
            self.is_closed = True
        elif key == ENTER:
            self._submit_name()
        elif key == TAB:
            self.entered_name = self._find_completion() or self.entered_name
        elif key == BACKSPACE:
            self.entered_name = self.entered_name[:-1]
        elif key not in (PREVIOUS, NEXT):
            self.entered_name = (self.entered_name + key)[:MAX_NAME_LENGTH]

    def _get_key_hints(self, *submit_hints: KeyHint) -> tuple[KeyHint, ...]:
        completion_hints = [("Tab", completion)] if (completion := self._find_completion()) else []
        return (*completion_hints, *submit_hints, ("Esc", "Cancel"))

    def _find_completion(self) -> str | None:
        """Return the first enrolled name that starts with `entered_name`, ignoring case, and is not identical to it."""
        name_prefix = self.entered_name.casefold()
        enrolled_names = self.people.recogniser.model.names if name_prefix else ()
        return next(
            (name for name in enrolled_names if name != self.entered_name and name.casefold().startswith(name_prefix)),
            None,
        )


@dataclass(kw_only=True)
class EnrolmentPrompt(NamePrompt):
    """A name prompt that starts a guided enrolment on `camera`, after querying any likely typo in the name.

    The query comes first so that nobody poses for samples under a wrong name.
    """

    camera: str
    suggested_name: str | None = None  # an enrolled name of which `entered_name` may be a misspelling

    def create_notice(self) -> Notice:
        if self.suggested_name:
            answer_hints = (("Y", "Yes"), ("N", f"No, {self.entered_name} is someone new"), ("Esc", "Back"))
            return Notice(f"Did you mean {self.suggested_name}?", key_hints=answer_hints)
        key_hints = self._get_key_hints(("Enter", "Start"))
        return Notice(f"Name: {self.entered_name}_", self.error_message, key_hints, detail_colour=UNKNOWN_COLOUR)

    def _apply_key(self, key: str) -> None:
        if not (suggestion := self.suggested_name):
            super()._apply_key(key)
        elif key.lower() in ("y", "n", ESCAPE):
            self.suggested_name = None
            if key != ESCAPE:
                self._start_enrolment(suggestion if key.lower() == "y" else self.entered_name)

    def _submit_name(self) -> None:
        self.suggested_name = self.people.live.did_you_mean(self.entered_name)
        if not self.suggested_name:
            self._start_enrolment(self.entered_name)

    def _start_enrolment(self, name: str) -> None:
        self.people.live.begin(name, self.camera)
        self.is_closed = True


@dataclass(kw_only=True)
class TeachingPrompt(NamePrompt):
    """A name prompt that enrols the face in `selection` from the samples already captured during its visit."""

    camera_grid: CameraGrid
    selection: FaceSelection
    _quality_error: str = ""
    _next_quality_check_time: float = -inf

    def select_face(self, selection: FaceSelection) -> None:
        self.selection = selection
        self.error_message = ""
        self._next_quality_check_time = -inf

    def create_notice(self) -> Notice:
        visitor = self._find_visitor()
        if not visitor:
            detail_text = self._explain_missing_samples()
        elif self.selection.find_face():
            detail_text = "Type the name of the marked face. No posing is needed"
        else:
            detail_text = "This face is out of view, and can still be named"
        face_switch_hints = [("Arrows", "Another face")] if self._list_other_faces() else []
        return Notice(
            f"Who is this? {self.entered_name}_",
            self.error_message or detail_text,
            self._get_key_hints(*[("Enter", "Save")] * bool(visitor), *face_switch_hints),
            detail_colour=MUTED_COLOUR if visitor and not self.error_message else UNKNOWN_COLOUR,
            portraits=(Portrait(visitor.jpeg),) if visitor else (),
        )

    def _apply_key(self, key: str) -> None:
        if key not in (PREVIOUS, NEXT) and (key != TAB or self.entered_name):
            super()._apply_key(key)
        elif other_faces := self._list_other_faces():
            self.select_face(other_faces[-1 if key == PREVIOUS else 0])

    def _list_other_faces(self) -> list[FaceSelection]:
        """Return the other displayed faces in screen order, starting after the selected one."""
        face_selections = [displayed_face.create_selection() for displayed_face in self.camera_grid.displayed_faces]
        for face_index, selection in enumerate(face_selections):
            if (selection.processor, selection.track_id) == (self.selection.processor, self.selection.track_id):
                return face_selections[face_index + 1 :] + face_selections[:face_index]
        return face_selections

    def _submit_name(self) -> None:
        # If the face has no `Visitor` record, the header already explains why there are no samples to save.
        if visitor := self._find_visitor():
            self.change_controller.teach_face(self.selection, self.entered_name, visitor.jpeg)
            self.is_closed = True

    def _find_visitor(self) -> Visitor | None:
        """Return the `Visitor` record of the selected face, or None if no face samples of it are stored."""
        visitor = self.people.visitors.find_by_visit(self.selection.visit_id) if self.selection.visit_id else None
        return visitor if visitor and visitor.samples else None

    def _explain_missing_samples(self) -> str:
        view = self.selection.processor.view
        face = self.selection.find_face()
        if not (view and face):
            return "This face is out of view, and no usable view of it is kept"
        if not face.has_moved:
            return "This face has not moved, so it may be a picture. It can be taught once it moves"
        if view.frame.time >= self._next_quality_check_time:
            self._next_quality_check_time = view.frame.time + QUALITY_CHECK_INTERVAL_SECONDS
            self._quality_error = "keep facing the camera"
            face_boxes = [other_face.box for other_face in remove_clothing_detections(view.faces)]
            try:
                extract_sample(view.frame.image, face.box, face_boxes, view.tracker.recogniser)
            except SourceError as error:
                self._quality_error = str(error)
        return f"No usable view of this face yet: {self._quality_error}"
