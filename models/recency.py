"""Where a history ends."""

from typing import Any

from numpy.typing import NDArray


def latest(times: NDArray[Any], year: float) -> Any:
    """Of sorted times. Strays far beyond the rest are passed over, or one mistyped year would make all else ancient."""
    late, middle = times[max(len(times) - 3 - len(times) // 200, 0)], times[len(times) // 2]
    return times[times <= late + max(late - middle, year)][-1]
