"""The tests run on an editable install, which would hide a file that the wheel leaves out."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = "schemas", "models", "streams", "ops"


def test_every_source_and_data_file_is_in_the_wheel(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    needed = {
        f"purveyor/{file.relative_to(tmp_path).as_posix()}"
        for file in tmp_path.rglob("*")
        if file.is_file() and not file.is_relative_to(tmp_path / "ops" / "deploy")
    }
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as packed:
        assert needed and sorted(needed - set(packed.namelist())) == []
