"""Settings of TLS and SASL towards a Kafka cluster."""

from typing import Literal, Self

from pydantic import FilePath, SecretStr, model_validator

from purveyor.schemas.settings.group import Group


class KafkaSecurity(Group):
    protocol: Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"] | None = None
    """If unset: SASL_SSL with a username or a token, SSL with a certificate file, and otherwise PLAINTEXT."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """The SASL mechanism."""
    username: str | None = None
    """The SASL user."""
    password: SecretStr | None = None
    """The SASL password."""
    token_file: FilePath | None = None
    """A file with a bearer token, for the SASL mechanism OAUTHBEARER. It is read again for each connection."""
    ca_file: FilePath | None = None
    """Certificates to trust, in PEM; the system's if unset."""
    cert_file: FilePath | None = None
    """This client's certificate, in PEM."""
    key_file: FilePath | None = None
    """This client's private key, in PEM."""

    @property
    def effective_protocol(self) -> str:
        if self.protocol:
            return self.protocol
        if self.username or self.token_file:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    @model_validator(mode="after")
    def _credentials_come_together(self) -> Self:
        if self.effective_protocol.startswith("SASL") and not (self.token_file or (self.username and self.password)):
            raise ValueError("SASL needs both a username and a password, or a token_file")
        return self
