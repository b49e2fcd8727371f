import pytest

from purveyor.schemas.settings import Settings


@pytest.fixture
def settings(settings, monkeypatch):
    """A trainer in a hurry."""
    quick = {"niceness": 0, "settle_seconds": 0.5, "check_seconds": 100_000}
    for name, value in quick.items():
        monkeypatch.setenv(f"PURVEYOR_TRAINER__{name.upper()}", str(value))
    monkeypatch.setenv("PURVEYOR_SESSION_TIMEOUT", "6")
    return Settings()
