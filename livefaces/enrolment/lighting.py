"""Detection of backlighting and overexposure, both of which make an enrolled face hard to recognise."""

import numpy as np

from livefaces.types import Box, Image, to_grey

BACKLIGHT_ADVICE = "The light is behind the face: turn towards a window or a lamp"
OVEREXPOSURE_ADVICE = "The light burns out the face: dim it, or move away from it"

# Sizes of the measured regions, relative to the face box.
NOSE_REGION_SCALE = 0.3
SKIN_REGION_SCALE = 0.7
BACKGROUND_REGION_SCALE = 2.5

SATURATED_GREY_LEVEL = 245  # The grey level (0 to 255) from which a pixel is overexposed and has no detail.
MAX_SATURATED_FRACTION = 0.08
# The background and nose brightness ratios compare the region's 90th percentile grey level with the skin's median.
MAX_BACKGROUND_BRIGHTNESS_RATIO = 2.5
# The nose-to-skin brightness ratio of a dark face is 1.25 to 1.8 if it is lit from the front, and 1.1 if it is backlit.
MIN_NOSE_HIGHLIGHT_RATIO = 1.22


def get_lighting_advice(image: Image, face_box: Box) -> str | None:
    """Return advice for the user if the face at `face_box` is overexposed or backlit, and otherwise None.

    A bright background is not enough to indicate backlighting, because well-lit dark skin in front of a white wall has
    the same contrast. The nose must also lack a highlight.
    """
    nose_region, skin_region, background_region = (
        image[face_box.scale_about_centre(scale).slices]
        for scale in (NOSE_REGION_SCALE, SKIN_REGION_SCALE, BACKGROUND_REGION_SCALE)
    )
    if not nose_region.size:
        return None
    grey_skin_region = to_grey(skin_region)
    if np.mean(grey_skin_region >= SATURATED_GREY_LEVEL) > MAX_SATURATED_FRACTION:
        return OVEREXPOSURE_ADVICE
    skin_grey_level = np.median(grey_skin_region)
    background_grey_level = np.percentile(to_grey(background_region)[::4, ::4], 90)
    if background_grey_level <= MAX_BACKGROUND_BRIGHTNESS_RATIO * skin_grey_level:
        return None
    nose_grey_level = np.percentile(to_grey(nose_region), 90)
    return BACKLIGHT_ADVICE if nose_grey_level < MIN_NOSE_HIGHLIGHT_RATIO * skin_grey_level else None
