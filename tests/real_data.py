"""Public data sets, which are not part of the project. Tests that need them skip where they are absent."""

import os
from pathlib import Path

import pytest

REAL_DATA = Path(os.environ.get("PURVEYOR_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="no real data; set PURVEYOR_REAL_DATA")
