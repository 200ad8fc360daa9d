"""Find a system font that has the glyphs for a given text."""

import os
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont, features
from platformdirs import user_fonts_dir
lazy import arabic_reshaper
lazy import bidi

Font = ImageFont.FreeTypeFont

_FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "$WINDIR/Fonts",
    "~/.fonts",
)
# Sans-serif fonts that cover many scripts are tried first, which also shortens the search.
_PREFERRED_FONT_PREFIXES = (
    "dejavusans.",
    "segoeui.",
    "arial unicode",
    "notosanscjk-r",
    "msyh.",
    "pingfang",
    "notosans",
)
# A private-use code point for which fonts have no glyph, so it renders as each font's missing-glyph box.
_PRIVATE_USE_CHARACTER = "\U0010fffd"


def to_visual_order(text: str) -> str:
    """Reshape and reorder right-to-left `text` if Pillow cannot.

    Without FriBiDi, as on Windows, Pillow draws each character in its isolated form, from left to right.
    """
    is_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)
    if not is_right_to_left or features.check("raqm"):
        return text
    return bidi.get_display(arabic_reshaper.reshape(text))


def find_font_path(text: str) -> Path | None:
    """Return the path of the font that covers `text` best, or None for Pillow's default font."""
    font_path, _ = _select_font(frozenset(text))
    return font_path


def find_missing_glyphs(text: str) -> str:
    """Return the characters of `text` that would be drawn as missing-glyph boxes."""
    _, missing_characters = _select_font(frozenset(to_visual_order(text)))
    return missing_characters


@lru_cache(256)
def _select_font(characters: frozenset[str]) -> tuple[Path | None, str]:
    """Return the first font that lacks the fewest of `characters`, and the characters that it lacks."""
    best_font_path = None
    best_font_missing_characters = _find_unsupported_characters(None, characters)
    if not best_font_missing_characters:
        return best_font_path, best_font_missing_characters
    for font_path in _list_system_fonts():
        missing_characters = _find_unsupported_characters(font_path, characters)
        if len(missing_characters) < len(best_font_missing_characters):
            best_font_path = font_path
            best_font_missing_characters = missing_characters
        if not missing_characters:
            break
    return best_font_path, best_font_missing_characters


def _find_unsupported_characters(font_path: Path | None, characters: frozenset[str]) -> str:
    try:
        font = load_font(font_path, 16)
        missing_glyph_bitmap = bytes(font.getmask(_PRIVATE_USE_CHARACTER))
        return "".join(
            character
            for character in sorted(characters)
            if not character.isspace() and bytes(font.getmask(character)) == missing_glyph_bitmap
        )
    except OSError, ValueError:  # The font is corrupt, or has only bitmap glyphs.
        return "".join(sorted(characters))


@lru_cache(32)
def load_font(path: Path | None, size: int) -> Font:
    """Load the font at `path`, or Pillow's default font if `path` is None, at `size` pixels."""
    font = ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
    assert isinstance(font, Font)
    return font


@cache
def _list_system_fonts() -> list[Path]:
    """Return the paths of the installed TrueType and OpenType fonts, in order of preference."""

    def get_sort_key(path: Path) -> tuple[list[bool], bool, str]:
        font_file_name = path.name.lower()
        return (
            [not font_file_name.startswith(prefix) for prefix in _PREFERRED_FONT_PREFIXES],
            "regular" not in font_file_name,
            font_file_name,
        )

    font_directories = [
        Path(os.path.expandvars(directory_name)).expanduser()
        for directory_name in (*_FONT_DIRECTORIES, user_fonts_dir())
    ]
    font_paths = (path for directory in font_directories for path in directory.rglob("*.[otOT][tT][fcFC]"))
    return sorted(font_paths, key=get_sort_key)
