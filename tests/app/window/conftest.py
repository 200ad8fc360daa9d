from contextlib import ExitStack

import pytest

from livefaces import Config, People
from livefaces.app.window import viewer
from tests.app.window.driver import ViewerDriver


@pytest.fixture
def start_viewer(gallery, monkeypatch):
    """Return a function that creates a `ViewerDriver` on the gallery, with any extra `Config` settings."""
    monkeypatch.setattr(viewer, "REDRAW_INTERVAL_SECONDS", 0)
    with ExitStack() as stack:

        def create_driver(render_image, source="frames", *, other_cameras=(), is_single_enrolment=False, **settings):
            people = People(gallery, Config(samples=2, **settings))
            stack.enter_context(people.visitors)
            stack.callback(people.live.wait_for_save)
            return ViewerDriver(people, [render_image, *other_cameras], source, is_single_enrolment)

        yield create_driver
