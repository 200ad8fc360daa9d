import pytest

from livefaces.app import cli


@pytest.fixture
def run_failing_command(monkeypatch, capsys):
    """Return a function that runs a command in-process, asserts that it fails, and returns its only output line."""
    monkeypatch.setattr(cli, "_prepare_process", lambda: None)

    def run_command(*args):
        assert cli.main(args) != 0
        (error_line,) = "".join(capsys.readouterr()).splitlines()
        return error_line

    return run_command
