"""The recipes in docs/architecture.md work when they are followed in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()


def steps(heading):
    """Return the numbered steps under a heading, as the file that each names and its code."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(r"^\*\*\d\.\*\*([^\n]*)\n\n```\w+\n(.*?)```", section, re.M | re.S)
    return [((re.findall("`(.*?)`", text) or [None])[0], code) for text, code in found]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "logwatch", tmp_path / "logwatch")
    shutil.copytree(ROOT / "parsers", tmp_path / "logwatch" / "parsers")
    (tmp_path / "parsers").symlink_to(tmp_path / "logwatch" / "parsers")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    script = tmp_path / "scripts" / "logwatch"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m logwatch "$@"\n')
    script.chmod(0o755)
    return tmp_path


def output(checkout, *command):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    ran = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_a_fault_is_added_in_two_files(checkout):
    *edits, (script, trial) = steps("Add a fault")
    assert len(edits) == 2
    for name, code in edits:
        text = (checkout / name).read_text()
        # A reader may have followed the recipe in this checkout already.
        if "last_tile_twice" not in text:
            (checkout / name).write_text(f"{text}\n\n{code}")
    (checkout / script).write_text(trial)
    assert output(checkout, sys.executable, script).split() == ["last_tile_twice"] * 2


def test_a_format_is_added_in_one_file(checkout):
    (name, text), (_, trial) = steps("Add a log format")
    (checkout / name).write_text(text)
    printed = output(checkout, "sh", "-ec", trial)
    assert "ok, 1 example" in printed
    assert "layer_norm" in printed
