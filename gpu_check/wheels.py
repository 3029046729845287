"""Carry logwatch's dependencies to a machine without a network, as a folder of wheels."""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from logwatch.xla.flags import release

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_FOLDER = ROOT / "build" / "gpu-check-wheels"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
#: Wheels for glibc up to 2.28, which RHEL 8 has. pip takes only the tags that it is given.
_TAGS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))
_BELOW = re.compile(r"python_version < '([\d.]+)'")


def requirements(python: str) -> list[str]:
    """Return what logwatch needs under a version of Python, except NumPy, which jax brings."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = []
    for entry in project["dependencies"]:
        # pip would hold a marker against its own Python, and not the one that the wheels are for.
        requirement, _, marker = entry.partition(";")
        below = _BELOW.search(marker)
        if not requirement.startswith("numpy") and not (
            below and release(python) >= release(below[1])
        ):
            needed.append(requirement)
    return needed


def prepare(folder: Path, pythons: Sequence[str], machine: str) -> int:
    """Download the wheels for each Python into a subfolder, and return the bytes of them all.

    Raises:
        CalledProcessError: pip failed. Wheels from an earlier call are then still there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for python in pythons:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = Path(scratch, "wheels")
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
            command += ["--disable-pip-version-check", f"--dest={fetched}"]
            command += [f"--python-version={python}", *(f"--platform={t}_{machine}" for t in _TAGS)]
            subprocess.run([*command, *requirements(python)], check=True)
            target = subfolder(folder, python, machine)
            shutil.rmtree(target, ignore_errors=True)
            fetched.rename(target)
    return sum(wheel.stat().st_size for wheel in folder.glob("*/*.whl"))


def subfolder(folder: Path, python: str, machine: str) -> Path:
    return folder / f"{python}-{machine}"


def unpack(wheels: Path, site: Path) -> None:
    """Unpack a subfolder's wheels for PYTHONPATH. This needs no pip, and installs nothing."""
    for wheel in sorted(wheels.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)


def copy_logwatch(site: Path) -> None:
    """Lay out this checkout's logwatch as its wheel does, so that no other copy is tested."""
    shutil.copytree(ROOT / "logwatch", site / "logwatch")
    shutil.copytree(ROOT / "parsers", site / "logwatch" / "parsers", dirs_exist_ok=True)
