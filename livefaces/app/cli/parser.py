"""Builds the argparse parser from the command definitions in commands.yaml."""

import argparse
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import yaml

from livefaces import __version__
from livefaces.app.window.keys import KEY_DESCRIPTIONS
from livefaces.errors import UsageError

COMMANDS_FILE = Path(__file__).with_name("commands.yaml")
MIN_LOCAL_DATE = date(1971, 1, 1)  # some systems cannot convert an earlier date to local time


class _ArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises a one-line `UsageError` instead of printing the usage text and exiting."""

    def error(self, message: str) -> NoReturn:
        if "maybe you meant" in message:
            message = message.partition(" (choose from")[0]
        elif message.startswith("argument COMMAND"):
            message += "; options go after the command"
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="livefaces")
    parser.add_argument("--version", action="version", version=f"livefaces {__version__}")
    _configure_parser(parser, yaml.load(COMMANDS_FILE.read_bytes(), yaml.CSafeLoader))
    return parser


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse `argv`, allowing options between positional arguments.

    argparse's `parse_intermixed_args` does the same, but does not support subcommands.
    """
    args, unparsed_arguments = parser.parse_known_args(argv)
    variadic_argument_name = next((name for name in ("sources", "videos", "photos") if name in args), None)
    has_unknown_option = any(argument.startswith("-") for argument in unparsed_arguments)
    if variadic_argument_name and not has_unknown_option:
        setattr(args, variadic_argument_name, [*getattr(args, variadic_argument_name), *unparsed_arguments])
    elif unparsed_arguments:
        parser.error(f"unrecognized arguments: {' '.join(unparsed_arguments)}")
    return args


def _parse_duration(text: str) -> float:
    """Parse `text` as a positive, finite number of seconds."""
    try:
        seconds = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number of seconds, not {text!r}") from None
    if not 0 < seconds < float("inf"):
        raise argparse.ArgumentTypeError(f"must be more than 0 and finite, not {text!r}")
    return seconds


def _parse_timestamp(text: str) -> float:
    """Convert `text` to seconds. It may be a number of seconds, or M:SS or H:MM:SS as timelines print it."""
    time_components = reversed(text.split(":", 2))
    try:
        return sum(float(component) * 60**exponent for exponent, component in enumerate(time_components))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be seconds, M:SS or H:MM:SS, not {text!r}") from None


def _parse_date(text: str) -> date:
    """Parse `text` as an ISO 8601 date, clamped to `MIN_LOCAL_DATE`."""
    try:
        return max(date.fromisoformat(text), MIN_LOCAL_DATE)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a date such as 2027-01-31, not {text!r}") from None


# Maps each argument `type` in commands.yaml to the function that parses the argument's text.
ARGUMENT_CONVERTERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "path": Path,
    "duration": _parse_duration,
    "timestamp": _parse_timestamp,
    "date": _parse_date,
}


def _configure_parser(parser: argparse.ArgumentParser, definition: dict[str, Any]) -> None:
    """Add the help text, arguments and subcommands of `definition`, a command in commands.yaml, to `parser`."""
    parser.description = definition["help"]
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    key_help = "\n".join(f"  {key:6}{description}" for key, description in KEY_DESCRIPTIONS.items())
    parser.epilog = definition.get("epilog", "").format(keys=key_help)
    for type_name, converter in ARGUMENT_CONVERTERS.items():
        parser.register("type", type_name, converter)
    for argument_names, argument_options in definition.get("arguments", {}).items():
        argument = parser.add_argument(*argument_names.split(), **argument_options)
        if argument_names in ("--gallery", "--config"):
            # Suppress the subcommand's default, which would overwrite DIR in `people --gallery DIR rename`.
            argument.default = argparse.SUPPRESS
    if "handler" in definition:
        parser.set_defaults(handler=definition["handler"])
    if "subcommands" in definition:
        subcommand_dest = definition["subcommand_dest"]
        subparsers = parser.add_subparsers(dest=subcommand_dest, metavar=subcommand_dest.upper())
        for subcommand_name, subcommand in definition["subcommands"].items():
            _configure_parser(subparsers.add_parser(subcommand_name, help=subcommand["help"]), subcommand)
