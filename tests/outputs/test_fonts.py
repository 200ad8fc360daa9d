"""Test the rendering of names in right-to-left scripts."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, features

from livefaces.outputs import fonts


@pytest.mark.parametrize("name", ["שרה כהן", "محمد علي", "Ada (שרה)"])
def test_right_to_left_name_renders_the_same_without_fribidi(name, monkeypatch):
    if not features.check("raqm") or fonts.find_missing_glyphs(name):
        pytest.skip("the reference rendering needs FriBiDi and a font such as DejaVu Sans")

    def render_thumbnail(text, layout_engine):
        image = Image.new("L", (400, 60))
        font = ImageFont.truetype(fonts.find_font_path(name), 40, layout_engine=layout_engine)
        ImageDraw.Draw(image).text((0, 0), text, 255, font)
        return np.asarray(image.crop(image.getbbox()).resize((30, 8), Image.Resampling.BOX)).ravel()

    expected_pixels = render_thumbnail(fonts.to_visual_order(name), ImageFont.Layout.RAQM)
    monkeypatch.setattr(features, "check", lambda feature: False)
    visual_order_pixels = render_thumbnail(fonts.to_visual_order(name), ImageFont.Layout.BASIC)
    logical_order_pixels = render_thumbnail(name, ImageFont.Layout.BASIC)
    assert np.corrcoef(expected_pixels, visual_order_pixels)[0, 1] > 0.95
    assert np.corrcoef(expected_pixels, logical_order_pixels)[0, 1] < 0.95
