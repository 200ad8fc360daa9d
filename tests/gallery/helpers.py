"""Helpers shared by the gallery tests."""

from livefaces import Pipeline
from tests.support.scenes import render_single_face


def identify_person(person):
    """Reload the default gallery, and return the name recognised in a photo of `person` that was not enrolled."""
    return Pipeline.from_gallery("gallery").identify(render_single_face(person))[0].name
