"""The session output that draws the window and handles its keys and clicks."""

from collections.abc import Callable
from time import monotonic
from typing import Literal

from livefaces.app.window import panel
from livefaces.app.window.changes import ChangeController
from livefaces.app.window.display import Click, Window
from livefaces.app.window.grid import CameraGrid, DisplayedFace
from livefaces.app.window.guesses import Guess, GuessPrompt
from livefaces.app.window.keys import CLOSE, ESCAPE, TAB
from livefaces.app.window.layout import (
    FOOTER_HEIGHT_EMS,
    HEADER_HEIGHT_EMS,
    KeyHint,
    Notice,
    create_canvas,
    paste_centred,
    render_footer,
    render_header,
    render_text,
)
from livefaces.app.window.prompts import EnrolmentPrompt, NamePrompt, TeachingPrompt
from livefaces.app.window.selection import FaceSelection
from livefaces.errors import format_count
from livefaces.outputs.base import Output, View
from livefaces.outputs.drawing import MUTED_COLOUR, Captions
from livefaces.people import People
from livefaces.session import Session
from livefaces.tracking.visit import Origin
from livefaces.types import Face, Image

WINDOW_WIDTH_PLUS_HEIGHT_EMS = 80  # the font size is the window's width plus height, divided by this number
MIN_FONT_SIZE_PIXELS = 10
# The minimum time between redraws while no frame arrives, or when several cameras deliver frames.
REDRAW_INTERVAL_SECONDS = 1 / 15
PADDED_PANEL_WIDTH_EMS = panel.PANEL_WIDTH_EMS + 2
PANEL_ASPECT_RATIO = PADDED_PANEL_WIDTH_EMS / panel.PANEL_HEIGHT_EMS

type PanelKind = Literal["explanation", "help"]


class Viewer(Output):
    """Displays a live session in `window`, with a header, a footer of key hints and an optional side panel.

    `get_tutorial_notice` maps the session time to the default header. With it, the explanation panel starts open,
    and no guess is shown. With `is_single_enrolment`, the user cannot start another enrolment or teach a face.
    """

    def __init__(
        self,
        session: Session,
        people: People,
        window: Window,
        get_tutorial_notice: Callable[[float], Notice] | None = None,
        *,
        is_single_enrolment: bool = False,
    ) -> None:
        self.has_interrupted_change = False  # whether the user closed the window during a gallery change
        self._is_single_enrolment = is_single_enrolment
        self._changes = ChangeController(people, is_single_enrolment)
        self._video_top = 0  # the y coordinate in the window of the camera grid's top edge, as last drawn
        self._processors = session.processors
        self._people = people
        self._window = window
        self._get_tutorial_notice = get_tutorial_notice
        self._camera_grid = CameraGrid(session.processors)
        self._selected_processor = session.processors[0]  # the camera that the E (enrol) and X (explain) keys apply to
        self._name_prompt: NamePrompt | None = None
        self._guess_prompt = GuessPrompt(people, session.processors)
        self._displayed_guess: Guess | None = None
        self._active_panel: PanelKind | None = None
        self._explanation_cache: tuple[object, Image] | None = None  # (cache key, explanation panel image)
        self._explained_track_id: int | None = None
        self._next_redraw_time: float | None = None  # None until the window is opened

    def __exit__(self, *exc_info: object) -> None:
        self._window.close()

    @property
    def _selection(self) -> FaceSelection | None:
        """The face that the current name prompt, guess or gallery change applies to, if any."""
        if self._name_prompt:
            return self._name_prompt.selection if isinstance(self._name_prompt, TeachingPrompt) else None
        return self._displayed_guess.selection if self._displayed_guess else self._changes.selection

    def on_frame(self, view: View) -> None:
        if selection := self._selection:
            selection.update_track()
        self._update_window(force_redraw=len(self._processors) == 1)

    def on_idle(self, origin: Origin, time: float) -> None:
        # A single source's first frame determines the window size, so wait for it unless the source is disconnected.
        if self._selected_processor.view or self._selected_processor.loss_event or len(self._processors) > 1:
            self._update_window(force_redraw=False)

    def _update_window(self, force_redraw: bool) -> None:
        """Handle pending key presses and redraw, at most once per `REDRAW_INTERVAL_SECONDS` unless `force_redraw`."""
        if self._next_redraw_time is None:
            self._open_window()
        elif not force_redraw and monotonic() < self._next_redraw_time:
            return
        self._next_redraw_time = monotonic() + REDRAW_INTERVAL_SECONDS
        for event in self._window.poll_events():
            if isinstance(event, Click):
                self._handle_click(event)
            elif not self.is_done:
                self._handle_key(event)
        self._changes.refresh_status()
        can_show_guess = not (self._name_prompt or self._get_tutorial_notice or self._changes.create_notice())
        self._displayed_guess = self._guess_prompt.select_guess() if can_show_guess else None
        self._window.show_image(self._render_window())

    def _open_window(self) -> None:
        grid_width, grid_height = self._camera_grid.preferred_size
        width = max(grid_width, grid_height)  # a portrait video would leave too little width for the header
        header_and_footer_ems = HEADER_HEIGHT_EMS + FOOTER_HEIGHT_EMS
        font_size = round((width + grid_height) / (WINDOW_WIDTH_PLUS_HEIGHT_EMS - header_and_footer_ems))
        self._window.open(width, grid_height + header_and_footer_ems * font_size, panel.render_icon())
        if self._get_tutorial_notice:
            self._toggle_panel("explanation")

    def _handle_key(self, key: str) -> None:
        if key == CLOSE:
            self._quit()
        elif self._name_prompt:
            self._name_prompt.handle_key(key)
            if self._name_prompt.is_closed:
                self._name_prompt = None
        elif not self._changes.handle_key(key.lower()):
            self._handle_shortcut(key.lower())

    def _handle_click(self, click: Click) -> None:
        if not (displayed_face := self._camera_grid.find_face_at(click.x, click.y - self._video_top)):
            return
        if isinstance(self._name_prompt, TeachingPrompt):
            self._name_prompt.select_face(displayed_face.create_selection())
        elif not (self._name_prompt or self._changes.is_active or self._is_single_enrolment):
            self._open_teaching_prompt(displayed_face.create_selection())

    def _handle_shortcut(self, key: str) -> None:
        can_start_change = not (self._changes.is_active or self._is_single_enrolment)
        guess = self._displayed_guess
        if key in ("y", "n", "e", "t", "u"):
            self._displayed_guess = None  # a later key press in the same event batch must not answer the guess
        match key:
            case "y" if guess:
                self._changes.confirm_guess(guess)
            case "n" if guess:
                self._guess_prompt.decline_guess(guess)
            case _ if key in ("q", ESCAPE):
                self._quit()
            case "e" if can_start_change:
                camera_name = self._selected_processor.origin.camera
                self._name_prompt = EnrolmentPrompt(
                    people=self._people, change_controller=self._changes, camera=camera_name
                )
            case "t" if can_start_change:
                self._open_teaching_prompt(guess.selection if guess else self._select_default_face())
            case "u":
                self._changes.undo_change()
            case "x":
                self._toggle_panel("explanation")
            case "h" | "?":
                self._toggle_panel("help")
            case "f":
                self._window.toggle_full_screen()
            case _ if key == TAB and can_start_change:
                next_camera_index = (self._processors.index(self._selected_processor) + 1) % len(self._processors)
                self._selected_processor = self._processors[next_camera_index]

    def _quit(self) -> None:
        self.is_done = True
        if self._changes.is_active:
            self.has_interrupted_change = True
            self._changes.cancel_change()

    def _select_default_face(self) -> FaceSelection | None:
        """Return the face that the T (teach) key selects: preferably on the selected camera, moving, Unknown, large."""

        def rank_face(candidate: DisplayedFace) -> tuple[bool, bool, bool, int]:
            return (
                candidate.processor is self._selected_processor,
                candidate.face.has_moved,
                not candidate.face.name,
                candidate.box.width,
            )

        displayed_face = max(self._camera_grid.displayed_faces, key=rank_face, default=None)
        return displayed_face.create_selection() if displayed_face else None

    def _open_teaching_prompt(self, selection: FaceSelection | None) -> None:
        self._displayed_guess = None
        if self._people.trainer.config.blur != "none":
            detail = "With blur on, no views of a face are kept. Press E to enrol someone who is alone in view"
            self._changes.show_refusal("Teaching is off while blur is on", detail)
        elif not selection:
            self._changes.show_refusal("No face to teach", "Press T or click a face when it has a box around it")
        else:
            self._name_prompt = TeachingPrompt(
                people=self._people, change_controller=self._changes, camera_grid=self._camera_grid, selection=selection
            )

    def _toggle_panel(self, panel_kind: PanelKind) -> None:
        self._active_panel = None if self._active_panel == panel_kind else panel_kind
        panel_width = round(PANEL_ASPECT_RATIO * self._window.size[1]) if self._active_panel else 0
        self._window.set_extra_width(panel_width)

    def _render_window(self) -> Image:
        window_width, height = self._window.size
        canvas = create_canvas(window_width, height)
        video_area_width = window_width
        if self._active_panel:
            panel_width = min(round(PANEL_ASPECT_RATIO * height), window_width * 2 // 5)
            video_area_width -= panel_width
            panel_font_size = max(round(panel_width / PADDED_PANEL_WIDTH_EMS), MIN_FONT_SIZE_PIXELS)
            paste_centred(canvas[:, video_area_width:], self._render_side_panel(panel_font_size))
        font_size = max(round((video_area_width + height) / WINDOW_WIDTH_PLUS_HEIGHT_EMS), MIN_FONT_SIZE_PIXELS)
        video_bottom = height - FOOTER_HEIGHT_EMS * font_size
        header = render_header(self._get_notice(), video_area_width, font_size, video_bottom)
        self._video_top = len(header)
        canvas[: self._video_top, :video_area_width] = header
        video_area = canvas[self._video_top : video_bottom, :video_area_width]
        self._camera_grid.draw_tiles(video_area, self._selected_processor, self._get_captions, font_size)
        if selection := self._get_highlighted_selection():
            self._camera_grid.highlight_face(video_area, selection, font_size)
        footer = render_footer(self._get_footer_key_hints(), font_size * 9 // 10, video_area_width - font_size)
        paste_centred(canvas[video_bottom:, :video_area_width], footer)
        return canvas

    def _render_side_panel(self, font_size: int) -> Image:
        if self._active_panel == "help":
            return panel.render_help_panel(font_size)
        view, face = self._select_explained_face()
        if not (view and face):
            return render_text("No face to explain", font_size, panel.PANEL_WIDTH_EMS * font_size, MUTED_COLOUR)
        self._explained_track_id = face.track
        observation_time = view.tracker.get_latest_observation(face.track).time
        cache_key = (view.origin.camera, face.track, observation_time, face.match, font_size)
        if not self._explanation_cache or self._explanation_cache[0] != cache_key:
            self._explanation_cache = (cache_key, panel.render_explanation_panel(view, face, font_size))
        return self._explanation_cache[1]

    def _select_explained_face(self) -> tuple[View | None, Face | None]:
        """Return the view and face for the explanation panel: `_selection`, or the selected camera's largest face."""
        if selection := self._selection:
            return selection.processor.view, selection.find_face()
        view = self._selected_processor.view
        enrolment_status = self._changes.status
        enrolled_track_id = enrolment_status.track if enrolment_status.is_active else None
        return view, panel.select_explained_face(view, self._explained_track_id, enrolled_track_id) if view else None

    def _get_highlighted_selection(self) -> FaceSelection | None:
        """Return the face to highlight: `_selection` while a prompt or gallery change is active, otherwise None."""
        return self._selection if self._name_prompt or self._displayed_guess or self._changes.status.is_active else None

    def _get_captions(self, view: View) -> Captions:
        """Return captions, by track ID, for the highlighted face in `view` or else for the face being enrolled."""
        if not (selection := self._get_highlighted_selection()):
            return self._people.live.get_captions(view)
        if selection.processor.view is not view or not (face := selection.find_face()):
            return {}
        if self._changes.status.state == "saving":
            return {face.track: f"Learning {self._changes.status.name}"}
        return {face.track: f"This face ({face.name})" if face.name else "This face"}

    def _get_footer_key_hints(self) -> tuple[KeyHint, ...]:
        """Return the footer key hints by priority. A narrow window omits the later ones, except the last (Help)."""
        change_hints = [] if self._is_single_enrolment else [("T", "Teach"), ("E", "Enrol"), ("U", "Undo")]
        camera_hints = [("Tab", "Next camera")] if len(self._processors) > 1 else []
        return (*change_hints, ("X", "Explain"), *camera_hints, ("Q", "Quit"), ("F", "Full screen"), ("H", "Help"))

    def _get_notice(self) -> Notice:
        """Return the header content. In order of priority: a prompt, a change, the tutorial, the gallery size."""
        if self._name_prompt:
            return self._name_prompt.create_notice()
        if self._displayed_guess:
            return self._guess_prompt.create_notice(self._displayed_guess)
        if notice := self._changes.create_notice():
            return notice
        source_processor = self._selected_processor
        if self._get_tutorial_notice:
            return self._get_tutorial_notice(source_processor.time)
        enrolled_count = len(source_processor.tracker.recogniser.model.names)
        if not enrolled_count:
            return Notice("Nobody is enrolled yet", key_hints=(("E", "Enrol the person in view"), ("T", "Name a face")))
        return Notice(
            f"{format_count(enrolled_count, 'person', 'people')} enrolled", f"{source_processor.frame_rate:.0f} fps"
        )
