"""The settings, with their defaults, validation and loading from YAML. `config.yaml` documents each setting."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
import yaml
from msgspec import Meta

from livefaces.errors import LivefacesError, UsageError, format_error

MAX_CONFIG_BYTES = 64 * 1024
OPEN_CAMERA_SETTINGS = ("source", "rotate", "stretch", "size", "certificate")  # the arguments of `open_camera`
PER_CAMERA_SETTINGS = (*OPEN_CAMERA_SETTINGS, "ignore")  # the settings that a named camera can override
ANY_CERTIFICATE = "any"  # the value of `certificate` that disables TLS verification
# Matches a URL with an unescaped #, / or ? in its password: the @ is preceded by a #, or by a / or ? that follows a
# colon and text that cannot be a port number.
_UNESCAPED_PASSWORD_REGEX = r"\w+://(?:[^/]*#|[^/?@\[:]*:\d*[^\d/?@][^/?@]*[/?]).*@"

ClassicFeatureType = Literal["gradients", "pixels"]
Normalization = Literal["equalize", "standardize", "none"]
Solver = Literal["small-matrix", "svd"]
ClassifierName = Literal["nearest-mean", "nearest-neighbour", "k-nearest", "network", "hybrid"]
BlurMode = Literal["none", "unknown", "all"]


def _constrain_integer(minimum: int, maximum: int) -> Meta:
    return Meta(ge=minimum, le=maximum, description=f"an integer from {minimum} to {maximum}")


def _constrain_number(minimum: float, maximum: float) -> Meta:
    return Meta(ge=minimum, le=maximum, description=f"a number from {minimum} to {maximum}")


def _constrain_string(description: str, pattern: str = r"^[^\x00-\x1f]+$") -> Meta:
    """Require a string that matches `pattern`; by default, any non-empty string without control characters."""
    return Meta(pattern=pattern, description=description)


Rotation = Literal[0, 90, 180, 270]
StretchFactor = Annotated[float, _constrain_number(0.25, 4)]
FrameSize = Annotated[
    str, _constrain_string("a width and a height, such as 1280x720", r"^[1-9]\d{1,3}[xX][1-9]\d{1,3}$")
]
_OffsetFraction = Annotated[float, Meta(ge=0, lt=1)]
_SizeFraction = Annotated[float, Meta(gt=0, le=1)]
IgnoredAreas = Annotated[
    tuple[tuple[_OffsetFraction, _OffsetFraction, _SizeFraction, _SizeFraction], ...],
    Meta(
        max_length=50, description="a list of up to 50 [x, y, width, height] in fractions, like [[0.5, 0, 0.25, 0.4]]"
    ),
]
CameraSource = Annotated[str, _constrain_string("a camera number, a device path or a stream address")]
CameraName = Annotated[str, _constrain_string("one line of at most 80 characters", r"^[^\x00-\x1f]{1,80}$")]
BrokerAddress = Annotated[
    str, _constrain_string("an address like mqtt://user:password@host", r"^mqtts?://[^\s/]+(/[a-zA-Z0-9_-]*)?$")
]


class CameraConfig(NamedTuple):
    """A live source and its resolved settings. `name` is None unless the `camera` setting names the source."""

    name: str | None
    source: str
    rotate: Rotation
    stretch: float
    size: str | None
    certificate: str | None = None
    ignore: IgnoredAreas | None = None

    @property
    def open_arguments(self) -> dict[str, Any]:
        """The keyword arguments for `open_camera`."""
        return {setting_name: getattr(self, setting_name) for setting_name in OPEN_CAMERA_SETTINGS}


@dataclass(frozen=True)
class Config:
    """All settings. Values are validated and converted on construction; an invalid one raises `UsageError`."""

    gallery: Annotated[str, _constrain_string("a folder's path")] = "gallery"
    camera: str | int | Mapping[str, Any] = field(default="0", hash=False)
    smallest_face: Annotated[float, _constrain_number(0.02, 0.5)] | None = None
    samples: Annotated[int, _constrain_integer(1, 100)] = 20

    rotate: Rotation = 0
    stretch: StretchFactor = 1.0
    size: FrameSize | None = None
    ignore: IgnoredAreas | None = None

    certificate: Annotated[str, _constrain_string("the path of a file of certificates, any")] | None = None

    strictness: Literal["strict", "normal", "lenient"] = "normal"
    max_distance: Annotated[float, _constrain_number(0, 1)] | None = None
    face_test: Literal["reconstruction", "first-component"] = "reconstruction"
    max_reconstruction_error: Annotated[float, _constrain_number(0, 1)] = 0.205

    features: Literal[ClassicFeatureType, "deep"] = "gradients"
    deep_model: Annotated[str, _constrain_string("the path of a file")] | None = None
    normalization: Normalization = "equalize"
    energy: Annotated[float, _constrain_number(0.5, 1)] = 0.99
    components: Annotated[int, _constrain_integer(1, 3000)] | None = None
    solver: Solver = "small-matrix"
    classifier: ClassifierName = "nearest-mean"
    neighbours: Annotated[int, _constrain_integer(1, 99)] = 3
    hidden_units: Annotated[int, _constrain_integer(1, 2000)] = 100
    seed: Annotated[int, _constrain_integer(0, 1_000_000)] = 0

    blur: BlurMode = "none"
    visit_gap: Annotated[float, _constrain_number(0, 3600)] = 5.0
    history_days: Annotated[float, _constrain_number(0, 36_500)] | None = None
    picture_days: Annotated[float, _constrain_number(0, 36_500)] | None = None
    mqtt: BrokerAddress | None = None
    webhook: Annotated[str, _constrain_string("an http:// or https:// address", r"^https?://[^\s/]\S*$")] | None = None
    host: Annotated[str, _constrain_string("a host name or an IP address", r"^[\w.:-]+$")] = "127.0.0.1"
    port: Annotated[int, _constrain_integer(0, 65535)] = 8750

    def __post_init__(self) -> None:
        for setting_name, setting_type in _SETTING_TYPES.items():
            raw_value = getattr(self, setting_name)
            if setting_name == "camera" and isinstance(raw_value, Mapping):
                converted_value = _convert_cameras(raw_value)
            else:
                converted_value = _convert_value(setting_name, raw_value, setting_type)
            object.__setattr__(self, setting_name, converted_value)
        if self.features == "deep" and not self.deep_model:
            raise UsageError("features: deep needs deep_model, the path of the network's weights")

    def resolve_cameras(self, sources: Sequence[str] = ()) -> list[CameraConfig]:
        """Return the settings for each of `sources`, which may include names from the `camera` setting.

        If `sources` is empty, return every camera in the `camera` setting.
        """
        named_cameras = self.camera if isinstance(self.camera, Mapping) else {}
        default_camera_config = CameraConfig(
            None, "", self.rotate, self.stretch, self.size, self.certificate, self.ignore
        )
        camera_configs = []
        for source in sources or named_cameras or [str(self.camera)]:
            if source in named_cameras:
                camera_configs.append(default_camera_config._replace(name=source, **named_cameras[source]))
            else:
                camera_configs.append(default_camera_config._replace(source=source))
        return camera_configs


_SETTING_TYPES = get_type_hints(Config, include_extras=True) | {"camera": CameraSource}


def check_password_escaping(address: str) -> None:
    """Raise `UsageError` if the password in `address` contains a #, / or ? that is not percent-encoded."""
    if re.match(_UNESCAPED_PASSWORD_REGEX, address):
        raise UsageError("the password in the address contains a #, / or ?; write them as %23, %2F and %3F")


def _describe_allowed_values(setting_type: Any) -> str:
    """Return the phrase that follows "must be" in the validation error for `setting_type`."""
    type_arguments = get_args(setting_type)
    if get_origin(setting_type) is Literal:
        return "one of " + ", ".join(map(str, type_arguments))
    if get_origin(setting_type) is Annotated:
        return type_arguments[1].description
    return _describe_allowed_values(type_arguments[0]) + ", or null"  # `setting_type` is a union with None


def _convert_value(setting_label: str, value: object, setting_type: Any) -> Any:
    """Convert `value` to `setting_type`, or raise a `UsageError` that names `setting_label`."""
    if isinstance(value, Path) or (setting_type is CameraSource and type(value) is int):
        value = str(value)
    if get_origin(setting_type) is Literal and isinstance(value, str):
        value = value.lower()
    try:
        return msgspec.convert(value, setting_type, strict=False)
    except msgspec.ValidationError:
        # The message omits `value`, because an address may contain a password.
        raise UsageError(f"{setting_label} must be {_describe_allowed_values(setting_type)}") from None


def _convert_cameras(cameras: Mapping[Any, Any]) -> dict[str, dict[str, Any]]:
    """Validate the `cameras` mapping of names to sources or settings, and return each camera's settings by name."""
    if not cameras:
        raise UsageError("camera must name at least one source, such as 'door: 0'")
    settings_by_camera = {}
    for camera_name, source_or_settings in cameras.items():
        raw_settings = (
            {"source": None, **source_or_settings}
            if isinstance(source_or_settings, Mapping)
            else {"source": source_or_settings}
        )
        if _convert_value("a camera's name", camera_name, CameraName) in PER_CAMERA_SETTINGS:
            raise UsageError(f"camera needs a name above its {camera_name}, such as 'door:'")
        if unknown_keys := raw_settings.keys() - PER_CAMERA_SETTINGS:
            raise UsageError(
                f"camera {camera_name} has {unknown_keys.pop()!r}; it can have {', '.join(PER_CAMERA_SETTINGS)}"
            )
        settings_by_camera[camera_name] = {
            setting_name: _convert_value(
                f"the {setting_name} of camera {camera_name}", raw_value, _SETTING_TYPES.get(setting_name, CameraSource)
            )
            for setting_name, raw_value in raw_settings.items()
        }
    return settings_by_camera


def _parse_settings(content: bytes) -> dict[str, Any]:
    """Parse the YAML `content` into unconverted setting values, and reject unknown keys."""
    # YAML nodes preserve the source text, so `gallery: 2024` stays a string and duplicate keys can be detected.
    root_node = yaml.compose(content, yaml.SafeLoader)
    if root_node is None or _is_null_node(root_node):
        return {}
    if not isinstance(root_node, yaml.MappingNode):
        raise UsageError("expected lines like 'strictness: normal', with a space after the colon")
    settings = _parse_mapping_node(root_node)
    for setting_name in settings:
        if setting_name not in _SETTING_TYPES:
            similar_names = difflib.get_close_matches(setting_name.lower(), _SETTING_TYPES, n=1)
            hint = (
                f"did you mean {similar_names[0]}?"
                if similar_names
                else f"the settings are {', '.join(_SETTING_TYPES)}"
            )
            raise UsageError(f"unknown setting {setting_name!r}; {hint}")
    return settings


def _is_null_node(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _parse_mapping_node(mapping_node: yaml.MappingNode, parent_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Convert `mapping_node` to a dict. Only `camera` may nest: it maps names to per-camera settings."""
    parsed_mapping: dict[str, Any] = {}
    for key_node, value_node in mapping_node.value:
        key = key_node.value if isinstance(key_node, yaml.ScalarNode) else "..."
        if key in parsed_mapping:
            raise UsageError(f"{key} is set twice; remove one, such as line {key_node.start_mark.line + 1}")
        key_path = (*parent_keys, key)
        allows_nested_mapping = key_path[0] == "camera" and len(key_path) <= 2
        if allows_nested_mapping and isinstance(value_node, yaml.MappingNode):
            parsed_mapping[key] = _parse_mapping_node(value_node, key_path)
        else:
            parsed_mapping[key] = None if _is_null_node(value_node) else _parse_value_node(value_node)
    return parsed_mapping


def _parse_value_node(node: yaml.Node, remaining_depth: int = 2) -> Any:
    """Return the source text of a scalar `node`, or nested lists of such strings for the `ignore` setting."""
    if remaining_depth and isinstance(node, yaml.SequenceNode):
        return [_parse_value_node(child_node, remaining_depth - 1) for child_node in node.value]
    # msgspec rejects a fraction without a leading zero, such as ".5".
    lacks_leading_zero = not remaining_depth and isinstance(node.value, str) and node.value.startswith(".")
    return f"0{node.value}" if lacks_leading_zero else node.value


def _resolve_relative_paths(base_directory: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the top-level or per-camera `settings` with paths resolved against `base_directory`."""
    resolved_settings = dict(settings)
    for setting_name, setting_value in settings.items():
        is_certificate_path = setting_name == "certificate" and setting_value not in (None, ANY_CERTIFICATE)
        if isinstance(setting_value, Mapping):
            resolved_settings[setting_name] = {
                camera_name: _resolve_relative_paths(base_directory, camera_settings)
                for camera_name, camera_settings in setting_value.items()
            }
        elif (setting_name in ("gallery", "deep_model") and setting_value) or is_certificate_path:
            resolved_settings[setting_name] = str(base_directory / Path(setting_value).expanduser())
        # `os.path.isfile` does not raise an error for an address that is too long to be a file name.
        elif setting_name in ("camera", "source") and os.path.isfile(base_directory / setting_value):  # noqa: PTH113
            resolved_settings[setting_name] = str(base_directory / setting_value)
    return resolved_settings


def _format_yaml_error(error: yaml.MarkedYAMLError) -> str:
    """Return a one-line message for `error`, with specific advice for tabs and non-breaking spaces."""
    error_position = error.problem_mark
    error_line_number = error_position.line + 1 if error_position else 1
    source_text = (error_position.buffer or "") if error_position else ""
    if "'\\t'" in str(error.problem):
        return f"line {error_line_number} is not valid YAML: it has a tab; use spaces"
    for line_number, line in enumerate(source_text.splitlines(), 1):
        text_before_comment = line.partition("#")[0]
        if "\N{NO-BREAK SPACE}" in text_before_comment:
            return f"line {line_number} has a non-breaking space, as from a web page; type a plain one"
    return f"line {error_line_number} is not valid YAML: {error.problem}"


def load_config(path: str | Path) -> Config:
    """Load the YAML settings file at `path`. Relative paths in the file are resolved against its directory."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            yaml_bytes = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise LivefacesError(format_error(error)) from None
    try:
        if len(yaml_bytes) > MAX_CONFIG_BYTES:
            raise UsageError(f"larger than the limit of {MAX_CONFIG_BYTES // 1024} KB")
        config = Config(**_parse_settings(yaml_bytes))
    except UsageError as error:
        error_message = str(error)
    except yaml.reader.ReaderError:
        error_message = "not UTF-8 text; save it as UTF-8"
    except yaml.MarkedYAMLError as error:
        error_message = _format_yaml_error(error)
    except RecursionError:
        error_message = "nested too deeply; each setting is one plain value"
    else:
        return Config(**_resolve_relative_paths(path.parent, vars(config)))
    raise UsageError(f"{path}: {error_message}")
