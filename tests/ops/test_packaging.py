"""The tests run on an editable install, which would hide a file that the wheel leaves out."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_source_and_data_file_is_packaged():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packaged = {
        file
        for package in setuptools["packages"]
        for pattern in ("*.py", *setuptools["package-data"]["*"], *setuptools["package-data"].get(package, ()))
        for file in ROOT.joinpath(*package.split(".")[1:]).glob(pattern)
    }
    needed = {
        file
        for folder in setuptools["package-dir"].values()
        for file in (ROOT / folder).rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts and not file.is_relative_to(ROOT / "ops" / "deploy")
    }
    assert needed and sorted(str(file.relative_to(ROOT)) for file in needed - packaged) == []
