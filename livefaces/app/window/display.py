"""A pygame window that displays BGR images and reports key presses and clicks."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from livefaces.app.window.keys import BACKSPACE, CLOSE, ENTER, ESCAPE, NEXT, PREVIOUS, TAB
from livefaces.errors import LivefacesError
from livefaces.types import Image

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # leave SIGINT to Python's handler
os.environ.setdefault("XDG_RUNTIME_DIR", "/nonexistent")  # if unset, Wayland prints an error while SDL probes drivers

import pygame  # pygame reads the environment variables above on import

MAX_DESKTOP_FRACTION = 0.9  # the maximum window size, as a fraction of the desktop's width and height
MIN_INITIAL_SIDE_PIXELS = 640  # the minimum length of the longer side of a newly opened window
MIN_WINDOW_SIZE_PIXELS = (320, 240)
_KEY_CODES = {
    pygame.K_ESCAPE: ESCAPE,
    pygame.K_RETURN: ENTER,
    pygame.K_KP_ENTER: ENTER,
    pygame.K_BACKSPACE: BACKSPACE,
    pygame.K_TAB: TAB,
    pygame.K_LEFT: PREVIOUS,
    pygame.K_UP: PREVIOUS,
    pygame.K_RIGHT: NEXT,
    pygame.K_DOWN: NEXT,
}


class Click(NamedTuple):
    """A press of the primary mouse button, in window coordinates."""

    x: int
    y: int


def get_display_driver() -> str | None:
    """Return the name of SDL's video driver, or None if there is no display."""
    try:
        pygame.display.init()
    except pygame.error:
        return None
    driver = pygame.display.get_driver()
    return None if driver in ("dummy", "offscreen") else driver


class Window:
    """A resizable desktop window, hidden until `open` is called."""

    def __init__(self) -> None:
        if not get_display_driver():
            raise LivefacesError("there is no display; add --no-window, or use `livefaces serve` and a browser")
        desktop_size = pygame.display.get_desktop_sizes()[0]
        self._usable_area = pygame.Rect((0, 0), desktop_size).scale_by(MAX_DESKTOP_FRACTION)
        self._window = pygame.Window("livefaces", hidden=True, resizable=True)
        self._window.minimum_size = MIN_WINDOW_SIZE_PIXELS
        self._is_full_screen = False
        self._extra_width = 0

    @property
    def size(self) -> tuple[int, int]:
        return self._window.get_surface().get_size()

    def open(self, width: int, height: int, icon: Image) -> None:
        """Show the window at `width` by `height`, scaled up to `MIN_INITIAL_SIDE_PIXELS` or down to fit the desktop."""
        preferred_scale = max(MIN_INITIAL_SIDE_PIXELS / max(width, height), 1)
        window_scale = min(preferred_scale, self._usable_area.width / width, self._usable_area.height / height)
        self._window.set_icon(_to_surface(icon))
        self._window.size = (round(width * window_scale), round(height * window_scale))
        self._window.position = pygame.WINDOWPOS_CENTERED
        self._window.show()

    def close(self) -> None:
        self._window.destroy()
        pygame.display.quit()

    def set_extra_width(self, pixels: int) -> None:
        """Make the window `pixels` wider than its base width, as far as the desktop allows."""
        if self._is_full_screen:
            return
        width, height = self._window.size
        available_width = max(self._usable_area.width - width, 0)
        width_change = min(pixels - self._extra_width, available_width)
        self._window.size = (max(width + width_change, 1), height)
        self._extra_width += width_change
        if width_change and self._window.position[0] + width + width_change > self._usable_area.right:
            self._window.position = pygame.WINDOWPOS_CENTERED

    def toggle_full_screen(self) -> None:
        self._is_full_screen = not self._is_full_screen
        if self._is_full_screen:
            self._window.set_fullscreen(desktop=True)
        else:
            self._window.set_windowed()

    def show_image(self, image: Image) -> None:
        self._window.get_surface().blit(_to_surface(image))
        self._window.flip()

    def poll_events(self) -> Iterator[str | Click]:
        """Yield the input since the last call: typed text, a key code such as `ESCAPE`, or a `Click`."""
        for event in pygame.event.get():
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                yield CLOSE
            elif event.type == pygame.TEXTINPUT:
                yield event.text
            elif event.type == pygame.KEYDOWN and event.key in _KEY_CODES:
                yield _KEY_CODES[event.key]
            elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
                yield Click(*event.pos)


def _to_surface(image: Image) -> pygame.Surface:
    height, width = image.shape[:2]
    return pygame.image.frombuffer(image.data, (width, height), "BGR")
