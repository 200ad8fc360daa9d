"""Validation of people's names, typo detection, and the mapping from names to portable directory names."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import chain, count

from pathvalidate import sanitize_filename

from livefaces.errors import UsageError
from livefaces.types import UNKNOWN

MAX_NAME_LENGTH = 80
# The maximum length of a person's directory name. File systems allow 255 bytes, and a suffix such as " (2)" may be
# appended.
MAX_DIRECTORY_NAME_BYTES = 248
# The minimum word length at which one wrong letter counts as a typo. Shorter words that differ in one letter are
# usually different names, such as Tim and Tom.
MIN_LETTERS_FOR_SUBSTITUTION_TYPO = 5


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, because keyboards and macOS mix composed and decomposed letters."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def validate_name(name: str) -> str:
    """Return `name` normalised and stripped, as the gallery stores it. Raise UsageError if it is not allowed."""
    name = normalize_name(name).strip()
    # L, N, P and S are the Unicode categories of letters, numbers, punctuation and symbols.
    if not any(unicodedata.category(character)[0] in "LNPS" for character in name):
        rejection_reason = "it is empty"
    elif len(name) > MAX_NAME_LENGTH:
        rejection_reason = f"it is longer than {MAX_NAME_LENGTH} characters"
    elif name.casefold() == UNKNOWN.casefold():
        rejection_reason = "it is reserved for unrecognised faces"
    elif any(unicodedata.category(character) == "Cc" for character in name):
        rejection_reason = "it contains a line break or another control character"
    elif name.startswith(".") or any(not path_component.strip(".") for path_component in re.split(r"[/\\]", name)):
        rejection_reason = "it looks like a path or an address"
    else:
        return name
    raise UsageError(f"{name[:MAX_NAME_LENGTH]!r} cannot be a name: {rejection_reason}")


def suggest_name(name: str, enrolled_names: Collection[str]) -> str | None:
    """Return the first of `enrolled_names` of which `name` may be a typo, or None.

    Words that contain digits must match exactly, so "Pupil 12" is never suggested for "Pupil 21".
    """
    if name in enrolled_names:
        return None
    name_words = _split_normalized_words(name)
    for enrolled_name in enrolled_names:
        enrolled_words = _split_normalized_words(enrolled_name)
        if len(enrolled_words) == len(name_words) and all(
            map(_is_equal_or_typo, name_words, enrolled_words, strict=True)
        ):
            return enrolled_name
    return None


def get_sort_key(name: str) -> tuple[list[str], str]:
    """Return a key that sorts names alphabetically, ignoring case and accents."""
    return _split_normalized_words(name), name


def _split_normalized_words(name: str) -> list[str]:
    """Return the words of `name`, case-folded and without accents."""
    decomposed_name = unicodedata.normalize("NFD", name.casefold())
    return re.sub(r"[\u0300-\u036f]", "", decomposed_name).split()


def _is_equal_or_typo(word: str, enrolled_word: str) -> bool:
    """Return whether the words differ by at most one letter that is moved, doubled or, in a long word, wrong."""
    is_alphabetic = (word + enrolled_word).isalpha()
    is_short_word = min(len(word), len(enrolled_word)) < MIN_LETTERS_FOR_SUBSTITUTION_TYPO
    if not is_alphabetic or (is_short_word and set(word) != set(enrolled_word)):
        return word == enrolled_word
    return not _generate_deletion_variants(word).isdisjoint(_generate_deletion_variants(enrolled_word))


def _generate_deletion_variants(word: str) -> set[str]:
    """Return `word` and every string that results from deleting one of its characters."""
    return {word[:deletion_index] + word[deletion_index + 1 :] for deletion_index in range(len(word) + 1)}


def choose_directory_name(name: str, existing_names: Iterable[str]) -> str:
    """Return the directory name closest to `name` that is valid on every operating system.

    A number is appended if it would equal one of `existing_names`, compared case-insensitively.
    """
    sanitized_name = sanitize_filename(name, "_", platform="universal", max_len=MAX_DIRECTORY_NAME_BYTES).strip() or "_"
    unavailable_names = {normalize_name(existing_name).casefold() for existing_name in (*existing_names, UNKNOWN)}
    candidate_names = chain([sanitized_name], (f"{sanitized_name} ({suffix_number})" for suffix_number in count(2)))
    return next(
        candidate_name for candidate_name in candidate_names if candidate_name.casefold() not in unavailable_names
    )
