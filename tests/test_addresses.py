"""Tests that redacted camera URLs contain no secrets and still distinguish cameras."""

from urllib.error import HTTPError

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import addresses
from livefaces.addresses import redact_address, redact_text
from livefaces.errors import format_error

# In each URL template, {} marks the position of the password or token that must be redacted.
ADDRESS_TEMPLATES = [
    "rtsp://me:{}@cam/1",
    "RTSP://{}@cam:554",
    "me:{}@cam/1",
    "rtsp://me:a@b/{}#@cam",
    "rtsp://me:554/{}@cam/live",
    "http://cam/video?loginuse=me&loginpas={}",
    "http://cam/video?mail=me@{}",
    "rtsp://cam/user=me_password={}",
    "rtsps://cam:7441/{}?enableSrtp",
    "https://cam/live/{}/index.m3u8",
    "http://[::1]:80#{}",
    "192.0.2.7:554/{}",
    "cam/video?x={}",
]


@given(st.sampled_from(ADDRESS_TEMPLATES), st.text("ab1/?#@:&=%.,'", max_size=4), st.text("ab1/?#@:&=%.,'", max_size=4))
def test_secret_is_redacted_in_any_address_position(template, secret_prefix, secret_suffix):
    address = template.format(f"{secret_prefix}hunter2{secret_suffix}")
    assert "hunter2" not in redact_address(address) + redact_text(f"livefaces: {address}: refused")
    assert "hunter2" not in redact_text(f"invalid choice: '{address}' (see --help)")


@pytest.mark.parametrize("template", ADDRESS_TEMPLATES)
def test_redact_text_leaves_redacted_address_unchanged(template):
    redacted_message = f"{redact_address(template.format('hunter2'))}: no picture"
    assert redact_text(redacted_message) == redacted_message


@pytest.mark.parametrize(
    "source",
    [
        "0",
        "/dev/video2",
        "clips/12:30 me@home.mp4",
        "C:\\Videos\\me@home.mp4",
        "http://cam:8080/",
        "http://cam/video.mjpg",
        "rtsp://cam/Streaming/Channels/101",
        "rtsp://cam/cam/realmonitor?channel=2&subtype=0",
    ],
)
def test_source_without_secrets_is_unchanged(source):
    assert redact_address(source) == source


def test_pin_and_password_with_space_are_redacted():
    assert "4711" not in redact_address("rtsp://cam/live/4711") + redact_address("http://cam/video?pin=4711")
    assert redact_text("rtsp://me:my word@cam/1: refused") == "rtsp://***@cam/1: refused"


def test_redaction_tags_are_stable_and_differ_by_camera_and_by_user(tmp_path, monkeypatch):
    def redact_with_state_directory(directory_name):
        monkeypatch.setattr(addresses, "user_state_path", lambda *args, **kwargs: tmp_path / directory_name)
        addresses._load_or_create_hmac_key.cache_clear()
        return [redact_address(f"rtsps://nvr/{token}") for token in ("aaaa", "bbbb")]

    first_user_redacted_urls = redact_with_state_directory("mine")
    second_user_redacted_urls = redact_with_state_directory("theirs")
    assert redact_with_state_directory("mine") == first_user_redacted_urls
    assert len({*first_user_redacted_urls, *second_user_redacted_urls}) == 4
    assert first_user_redacted_urls[0].startswith("rtsps://nvr/***")
    (tmp_path / "file").touch()
    assert len(set(redact_with_state_directory("file/cannot be made"))) == 2


def test_formatted_http_error_omits_address():
    assert format_error(HTTPError("https://hooks/hunter2", 404, "Not Found", None, None)) == "HTTP Error 404: Not Found"
