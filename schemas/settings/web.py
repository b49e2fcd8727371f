"""Settings of the dashboard, metrics and health checks."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from purveyor.schemas.settings.group import Group


class WebSettings(Group):
    """The `[web]` section."""

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. On any but a loopback address, the dashboard needs a token."""
    token: SecretStr | None = Field(None, min_length=16)
    """What users of the dashboard sign in with; 16 characters at least."""
    names: Annotated[tuple[str, ...], NoDecode] = ()
    """Host names that the dashboard is reached by, separated by commas. Addresses and `localhost` need no entry."""
    stalled_after: float = Field(120, ge=1)
    """Seconds without progress, with Kafka and Redis answering, after which a consumer counts as stalled."""

    @property
    def on_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @field_validator("names", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return given.replace(",", " ").split() if isinstance(given, str) else given
