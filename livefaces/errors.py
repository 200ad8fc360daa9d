"""The exceptions that livefaces raises for expected failures, and helpers that format one-line messages."""


class LivefacesError(Exception):
    """The base class of all expected failures. The message is a single line for the user."""


class UsageError(LivefacesError):
    """A setting, name or combination of options is invalid."""


class SourceError(LivefacesError):
    """A photo, video, camera or stream cannot be used for the requested operation."""


class UnreadableError(SourceError):
    """The source cannot be opened or decoded."""


class NotVideoError(UnreadableError):
    """The file is in no container format that FFmpeg can open."""


class UnavailableError(UnreadableError):
    """An operating system or memory error prevented reading the source, whose content may still be valid."""


class TruncatedFaceError(SourceError):
    """The face extends beyond the edge of the image."""


class ProcessingError(SourceError):
    """Processing a source failed for a reason unrelated to its content, so a retry may succeed."""


class NotFoundError(LivefacesError):
    """The requested person or other item does not exist."""


class NeedsConfirmation(LivefacesError):
    """The request looks like a mistake, so nothing was changed. Repeat the request with confirmation to proceed."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for `error`, prefixed with its file name if it has one."""
    if isinstance(error, MemoryError):
        return "out of memory; close other programs, or use a smaller picture"
    error_description = getattr(error, "strerror", None) or str(error)
    filename = getattr(error, "filename", None)
    if "://" in str(filename):  # a URL may contain credentials
        filename = None
    message = f"{filename}: {error_description}" if filename else error_description
    return message.replace("\n", " ")


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` followed by the matching noun form, such as "2 faces". `plural` defaults to `singular` + "s"."""
    inflected_noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count} {inflected_noun}"
