"""Tests for loading, validating and overriding settings."""

import re
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from livefaces import Config, Webhook, load_config, open_camera
from livefaces.app.cli import build_parser, resolve_config
from livefaces.config import check_password_escaping
from livefaces.errors import UsageError
from tests.support.loopback import find_free_port
from tests.support.program import run_livefaces

DEFAULT_CONFIG_PATH = Path(__file__).parent.parent / "config.yaml"

FILE_NAMES = st.from_regex(r"[a-z0-9_]{1,12}", fullmatch=True)
OFFSET_FRACTIONS = st.floats(0, 1, exclude_max=True)
SIZE_FRACTIONS = st.floats(0, 1, exclude_min=True)
IGNORED_AREAS = st.tuples(OFFSET_FRACTIONS, OFFSET_FRACTIONS, SIZE_FRACTIONS, SIZE_FRACTIONS)
# Each setting's valid values are listed here, not derived from `Config`, so a wrong limit in `Config` fails a test.
VALID_VALUES_BY_SETTING = {
    "gallery": FILE_NAMES,
    "camera": st.sampled_from(["0", "12", "/dev/video2", "rtsp://me:secret@cam/live"]),
    "smallest_face": st.none() | st.floats(0.02, 0.5),
    "samples": st.integers(1, 100),
    "rotate": st.sampled_from([0, 90, 180, 270]),
    "stretch": st.floats(0.25, 4),
    "size": st.none() | st.builds("{}x{}".format, st.integers(10, 9999), st.integers(10, 9999)),
    "ignore": st.none() | st.lists(IGNORED_AREAS, max_size=3).map(tuple),
    "certificate": st.none() | st.just("any") | FILE_NAMES,
    "strictness": st.sampled_from(["strict", "normal", "lenient"]),
    "max_distance": st.none() | st.floats(0, 1),
    "face_test": st.sampled_from(["reconstruction", "first-component"]),
    "max_reconstruction_error": st.floats(0, 1),
    "features": st.sampled_from(["gradients", "pixels", "deep"]),
    "deep_model": FILE_NAMES,  # never None, because `features: deep` requires a `deep_model` path
    "normalization": st.sampled_from(["equalize", "standardize", "none"]),
    "energy": st.floats(0.5, 1),
    "components": st.none() | st.integers(1, 3000),
    "solver": st.sampled_from(["small-matrix", "svd"]),
    "classifier": st.sampled_from(["nearest-mean", "nearest-neighbour", "k-nearest", "network", "hybrid"]),
    "neighbours": st.integers(1, 99),
    "hidden_units": st.integers(1, 2000),
    "seed": st.integers(0, 1_000_000),
    "blur": st.sampled_from(["none", "unknown", "all"]),
    "visit_gap": st.floats(0, 3600),
    "history_days": st.none() | st.floats(0, 36_500),
    "picture_days": st.none() | st.floats(0, 36_500),
    "mqtt": st.sampled_from([None, "mqtt://broker", "mqtts://me:secret@broker:8883/home"]),
    "webhook": st.sampled_from([None, "http://hub/door", "https://hub:8123/api?token=1"]),
    "host": st.sampled_from(["127.0.0.1", "::1", "door.local"]),
    "port": st.integers(0, 65535),
}


def load_config_from_content(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config("c.yaml")


def test_default_config_file_lists_every_default_with_comment():
    config_text = DEFAULT_CONFIG_PATH.read_text()
    assert list(yaml.safe_load(config_text)) == [field.name for field in fields(Config)]
    assert all(re.search(rf"^{field.name}: .* # ", config_text, re.MULTILINE) for field in fields(Config))
    assert load_config_from_content(config_text) == Config()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(encoding):
    assert load_config_from_content("# Zoë\r\nstrictness: Strict\r\n".encode(encoding)) == Config(strictness="strict")


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"# nothing\n", b"---\n"])
def test_empty_file_loads_defaults(content):
    assert load_config_from_content(content) == Config()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("strictnes: strict", "unknown setting 'strictnes'; did you mean strictness"),
        ("strictness: high", "strictness must be one of strict, normal, lenient"),
        ("max_distance: 60", "max_distance must be a number from 0 to 1, or null"),
        ("max_distance: .nan", "max_distance must be"),
        ("samples: [1, 2]", "samples must be an integer"),
        ("webhook: file:///etc/passwd", "webhook must be an http"),
        ("blur: all\nblur: none", "blur is set twice"),
        ("strictness:strict", "space after the colon"),
        ("features: deep", "features: deep needs deep_model"),
        ("ignore: [0.5, 0, 0.5, 1]", "ignore must be a list of up to 50 [x, y, width, height]"),
        ("ignore: [[320, 0, 320, 480]]", "in fractions"),
        ("ignore: [[0, 0, 0, 1]]", "ignore must be"),
        ("ignore: [[0, 0, .nan, {a: 1}]]", "ignore must be"),
        ("camera: {door: {source: 0, ignore: [[0, 0, 1]]}}", "the ignore of camera door must be"),
        ("a: b: c", "line 1"),
        (b"# Zo\xeb", "UTF-8"),
        pytest.param("#" * 70_000, "limit of 64 KB", id="large"),
        pytest.param("a: " + "[" * 2_000, "nested too deeply", id="deep"),
    ],
)
@pytest.mark.slow
def test_invalid_content_error_names_file_and_cause(content, expected_message):
    with pytest.raises(UsageError, match=f"^c.yaml: .*{re.escape(expected_message)}"):
        load_config_from_content(content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.fixed_dictionaries(VALID_VALUES_BY_SETTING), st.sampled_from(fields(Config)), st.text())
@pytest.mark.slow
def test_valid_values_are_loaded_exactly_and_arbitrary_text_is_loaded_or_rejected(
    valid_settings, field, arbitrary_text
):
    assert vars(load_config_from_content(yaml.safe_dump(valid_settings))) == valid_settings

    with suppress(UsageError):
        config = load_config_from_content(f"{field.name}: {arbitrary_text}")
        assert replace(config) == config


def test_flag_overrides_file_and_paths_are_relative_to_file():
    Path("site").mkdir()
    Path("site/c.yaml").write_text("gallery: 2024\nblur: all\n")
    config = resolve_config(build_parser().parse_args(["watch", "--config", "site/c.yaml", "--blur", "none"]))
    assert (Path(config.gallery), config.blur) == (Path("site/2024"), "none")


def test_deep_model_path_resolves_against_config_or_home_directory():
    Path("site").mkdir()
    for setting_value, expected_path in ("net.dat", Path("site/net.dat")), ("~/net.dat", Path.home() / "net.dat"):
        Path("site/c.yaml").write_text(f"features: deep\ndeep_model: {setting_value}")
        assert Path(load_config("site/c.yaml").deep_model) == expected_path


def test_camera_inherits_or_overrides_ignored_areas():
    cameras_with_overrides = "b: {source: 1, ignore: [[0, 0, .1, 1]]}, c: {source: 2, ignore: []}"
    config = load_config_from_content(f"ignore:\n- [0.5, 0, 0.5, 1]\ncamera: {{a: 0, {cameras_with_overrides}}}")
    assert [camera.ignore for camera in config.resolve_cameras()] == [((0.5, 0, 0.5, 1),), ((0, 0, 0.1, 1),), ()]


def test_config_in_working_directory_is_loaded():
    Path("config.yaml").write_text("colour: red")
    assert run_livefaces("people", expected_exit_code=2).stderr.startswith(
        "livefaces: config.yaml: unknown setting 'colour'"
    )


@pytest.mark.parametrize("content", ["camera:\n\tdoor: 0\n", "port: 1\nblur:\tall\n", "port: 1\nblur: all\t# why\n"])
def test_tab_error_reports_line_number(content):
    with pytest.raises(UsageError, match=r"line 2 .* has a tab; use spaces"):
        load_config_from_content(content)


@pytest.mark.parametrize("password", ["hun#ter", "12#34", "#hunter", "hun@te#r", "hun/ter", "hun?ter"])
@pytest.mark.parametrize("open_address", [open_camera, Webhook])
def test_unescaped_password_character_is_rejected_without_echoing_password(open_address, password):
    with pytest.raises(UsageError, match="%23") as error_info:
        open_address(f"http://me:{password}@127.0.0.1:{find_free_port()}/door")
    assert password not in str(error_info.value)


@given(st.text(), st.sampled_from(["door", "door:554", "[::1]", "[::1]:80"]), st.sampled_from(["", "/a?to=me@x#b@c"]))
def test_percent_encoded_password_is_accepted(password, host, path_and_query):
    for userinfo in "", f"me:{quote(password, safe='')}@":
        assert check_password_escaping(f"rtsp://{userinfo}{host}{path_and_query}") is None


def test_non_breaking_space_error_reports_line_number():
    with pytest.raises(UsageError, match="line 2 has a non-breaking space"):
        load_config_from_content("# From a web page\nport:\xa01  # why\nblur: all\n")
