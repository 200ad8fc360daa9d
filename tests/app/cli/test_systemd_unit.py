"""Tests that check the systemd unit in docs/door.md with systemd-analyze."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL_PAGE_TEXT = (Path(__file__).parents[3] / "docs/door.md").read_text("utf-8")
pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


@pytest.fixture
def unit_path(tmp_path):
    """Write the systemd unit from docs/door.md to a file, with `sys.executable` as its program; return the path."""
    (unit_text,) = re.findall(r"```ini\n(.*?)```", MANUAL_PAGE_TEXT, re.DOTALL)
    path = tmp_path / "livefaces.service"
    path.write_text(unit_text.replace("/opt/livefaces/.venv/bin/livefaces", f"{sys.executable} -m livefaces"))
    return path


def test_unit_has_read_only_access_to_home_directories(unit_path):
    # The service needs read access to home directories because the Python interpreter may be installed in one.
    analyze_command = ["systemd-analyze", "security", "--offline=true", "--json=short", unit_path]
    security_findings = json.loads(subprocess.run(analyze_command, capture_output=True, timeout=60).stdout)
    (protect_home_finding,) = [finding for finding in security_findings if finding["json_field"] == "ProtectHome"]
    assert "read-only access to home" in protect_home_finding["description"]


def test_unit_passes_systemd_verification_without_warnings(unit_path):
    verify_process = subprocess.run(
        ["systemd-analyze", "verify", unit_path], capture_output=True, text=True, timeout=60
    )
    assert verify_process.returncode == 0, verify_process.stderr
    assert unit_path.name not in verify_process.stderr  # a misspelt unit directive gives a warning but exit code 0
