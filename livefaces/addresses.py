"""Redaction of credentials in URLs. A secret can be in any part of a URL, so only allowlisted parts are shown."""

import hmac
import re
import secrets
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from platformdirs import user_state_path

from livefaces.file_io import write_atomic

REDACTED = "***"
# Length of the hash that replaces a secret. With 100 cameras on one host, the probability of a collision is 1 in 3,000.
TAG_HEX_DIGITS = 6
HMAC_KEY_BYTES = 32

# Words that cameras and stream servers commonly use in their URL paths
_SAFE_PATH_WORDS = (
    "api|av|axis|bin|cam|camera|cgi|ch|channel|channels|feed|h|hls|image|img|index|jpeg|jpg|live|m3u8|main|media|mjpeg|"
    "mjpg|mp|onvif|preview|profile|realmonitor|sdp|snap|snapshot|stream|streaming|sub|subtype|ts|video"
)
# A path segment or query parameter made of safe words and numbers of up to 3 digits; a longer number could be a PIN.
_SAFE_SEGMENT_PATTERN = re.compile(rf"[/?&](?:(?:{_SAFE_PATH_WORDS}|\d{{1,3}}(?!\d))[._=-]?){{0,6}}", re.IGNORECASE)
_ADDRESS_PATTERN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]{0,15}://)?(?P<userinfo>[^/?#]*@)?"
    r"(?P<host>(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?)(?P<path_and_query>[/?#][^@]*)?",
    re.IGNORECASE,
)
_SCHEME_REGEX = r"[a-zA-Z][a-zA-Z0-9+.-]{0,15}://"
# The start of an address that lacks a scheme: credentials, an IP address, a host with a port, or a host with a query.
_SCHEMELESS_ADDRESS_REGEX = r"[^\s:/\\]+:[^\s\\]+@|\d{1,3}(?:\.\d{1,3}){3}[:/]|[\w.-]+:\d+/|[\w.-]+/\S*\?\w+="
_ADDRESS_IN_TEXT_PATTERN = re.compile(
    rf"(?:{_SCHEME_REGEX}(?:.*@)?|(?<![^\s'\"])(?:{_SCHEMELESS_ADDRESS_REGEX}))\S*?(?=[:,'\")]*(?:\s|$))"
)
_REDACTION_TAG_PATTERN = re.compile(rf"{re.escape(REDACTED)}[\da-f]{{{TAG_HEX_DIGITS}}}")


def redact_address(source: str) -> str:
    """Return `source` with any URL credentials redacted. Camera numbers and file paths are returned unchanged."""
    scheme_match = re.match(_SCHEME_REGEX, source)
    if "://" not in source and (not re.match(_SCHEMELESS_ADDRESS_REGEX, source) or _is_existing_path(source)):
        return source

    scheme = scheme_match[0] if scheme_match else ""
    address_match = _ADDRESS_PATTERN.fullmatch(source)
    if not address_match:  # a password that contains / or @ cannot be separated from the host, so redact everything
        return scheme + _create_redaction_tag(source.removeprefix(scheme))

    userinfo = f"{REDACTED}@" if address_match["userinfo"] else ""
    path_and_query = _redact_path_and_query(address_match["path_and_query"] or "")
    return f"{address_match['scheme'] or ''}{userinfo}{address_match['host']}{path_and_query}"


def redact_text(text: str) -> str:
    """Return `text` with `redact_address` applied to every address in it."""
    return _ADDRESS_IN_TEXT_PATTERN.sub(lambda address_match: redact_address(address_match[0]), text)


def _redact_path_and_query(path_and_query: str) -> str:
    """Keep the leading allowlisted segments of `path_and_query`, and replace what follows with a redaction tag."""
    path_and_query_segments = filter(None, re.split(r"(?=[/?&])", path_and_query))
    safe_prefix = "".join(takewhile(_SAFE_SEGMENT_PATTERN.fullmatch, path_and_query_segments))
    secret_suffix = path_and_query.removeprefix(safe_prefix)
    if not secret_suffix:
        return safe_prefix
    leading_separator = secret_suffix[0]
    return safe_prefix + leading_separator + _create_redaction_tag(secret_suffix[1:])


def _is_existing_path(source: str) -> bool:
    with suppress(OSError):  # `source` may be too long for a file name
        return Path(source).exists()
    return False


def _create_redaction_tag(secret: str) -> str:
    """Return a short hash to display in place of `secret`, or `secret` itself if it is already such a redaction tag.

    The tag is an HMAC, because an unkeyed hash would allow password guesses to be verified against it.
    """
    if _REDACTION_TAG_PATTERN.fullmatch(secret):
        return secret
    digest = hmac.digest(_load_or_create_hmac_key(), secret.encode(errors="replace"), "sha256")
    return REDACTED + digest.hex()[:TAG_HEX_DIGITS]


@cache
def _load_or_create_hmac_key() -> bytes:
    """Return the current user's HMAC key, which is stored so that a URL is redacted identically in every run."""
    generated_hmac_key = secrets.token_bytes(HMAC_KEY_BYTES)
    key_path = user_state_path("livefaces", appauthor=False) / "label-key"
    with suppress(OSError):  # if the HMAC key cannot be stored, redacted URLs are stable only within this run
        if not key_path.exists():
            key_path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(key_path, generated_hmac_key)
        return key_path.read_bytes() or generated_hmac_key
    return generated_hmac_key
