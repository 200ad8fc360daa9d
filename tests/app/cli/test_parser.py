"""Tests of command-line argument parsing."""

import pytest

from livefaces import LivefacesError, __version__
from livefaces.app.cli.parser import build_parser, parse_arguments


def test_version_flag_prints_package_version(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["--version"])
    assert capsys.readouterr().out == f"livefaces {__version__}\n"


def test_options_are_accepted_between_positional_arguments():
    args = parse_arguments(build_parser(), ["enroll", "Ada", "--rotate", "90", "a.mp4", "-y", "b.mp4"])
    assert args.sources == ["a.mp4", "b.mp4"]


def test_unknown_option_is_not_parsed_as_source():
    with pytest.raises(LivefacesError, match="unrecognized arguments: --colour"):
        parse_arguments(build_parser(), ["watch", "0", "--colour"])


@pytest.mark.parametrize(
    ("command_line", "expected_suggestion"),
    [
        ("enrol Ada", "enroll"),
        ("people renam A B", "rename"),
        ("people strangers ad x", "add"),
        ("watch --blur unkown", "unknown"),
    ],
)
def test_misspelt_choice_gets_suggestion(run_failing_command, command_line, expected_suggestion):
    assert f"maybe you meant '{expected_suggestion}'? (see" in run_failing_command(*command_line.split())


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("watch --duration long", "--duration: must be a number of seconds, not 'long'"),
        ("watch --duration 0", "--duration: must be more than 0 and finite, not '0'"),
        ("enroll Ada a.mp4 --at 1m", "--at: must be seconds, M:SS or H:MM:SS, not '1m'"),
        ("visits --since today", "--since: must be a date such as 2027-01-31, not 'today'"),
    ],
)
def test_invalid_value_error_names_option_and_expected_format(run_failing_command, command_line, expected_message):
    assert expected_message in run_failing_command(*command_line.split())
