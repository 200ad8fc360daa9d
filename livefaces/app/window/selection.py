"""The selected face in the live video, to which a window prompt or a gallery change applies."""

from dataclasses import dataclass

from livefaces.session import SourceProcessor
from livefaces.types import Face


@dataclass(eq=False)
class FaceSelection:
    """A selected face on one camera. It is bound to a visit ID, so it stays with the person if their track changes."""

    processor: SourceProcessor
    track_id: int | None
    visit_id: str | None  # None until the face has moved, because a stationary face has no visit

    def find_face(self) -> Face | None:
        """Return the face in the camera's latest view, or None if it is not visible."""
        view = self.processor.view
        return next((face for face in view.faces if face.track == self.track_id), None) if view else None

    def update_track(self) -> None:
        """Set `track_id` to the visit's current track or, if the visit was merged, `visit_id` to the track's visit."""
        if not (view := self.processor.view):
            return
        visit_track_ids = [track_id for track_id, visit in view.visits.items() if visit.id == self.visit_id]
        if visit_track_ids:
            self.track_id = self.track_id if self.track_id in visit_track_ids else visit_track_ids[0]
        elif self.visit_id and view.visit_tracker.is_open(self.visit_id):
            self.track_id = None  # the visit has lost its track, which may now follow another person
        elif visit := view.visits.get(self.track_id):
            self.visit_id = visit.id
