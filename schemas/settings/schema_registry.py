"""Settings of the Schema Registry that Avro and Protobuf messages are read with."""

from typing import Annotated

from pydantic import Field, FilePath, SecretStr

from purveyor.schemas.settings.group import Group


class SchemaRegistrySettings(Group):
    url: Annotated[str, Field(pattern=r"^https?://[^@]+$")] | None = None
    """A registry with Confluent's API, like https://registry:8081. Without one, Avro and Protobuf are not read."""
    username: str | None = None
    """The user, or API key, for basic authentication."""
    password: SecretStr | None = None
    """The password, or API secret."""
    token_file: FilePath | None = None
    """A file with a bearer token. It is read again for each request."""
    ca_file: FilePath | None = None
    """Certificates to trust, in PEM; the usual public ones if unset."""
    cert_file: FilePath | None = None
    """This client's certificate, in PEM."""
    key_file: FilePath | None = None
    """This client's private key, in PEM."""
