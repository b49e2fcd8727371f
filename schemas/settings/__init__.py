"""All settings. Flags come first, then `PURVEYOR_*` variables, then files of secrets, then `purveyor.toml`."""

import os
from typing import Annotated, Literal

from platformdirs import user_data_dir
from pydantic import Field, FilePath, SecretStr, field_validator
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from purveyor.schemas import topics as catalogue
from purveyor.schemas.errors import UserError
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.schemas.settings.federation import FederationSettings
from purveyor.schemas.settings.items import ItemSettings
from purveyor.schemas.settings.schema_registry import SchemaRegistrySettings
from purveyor.schemas.settings.security import KafkaSecurity
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.settings.trainer import TrainerSettings
from purveyor.schemas.settings.web import WebSettings
from purveyor.schemas.settings.webhook import WebhookSettings

KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{0,200}$")]
TOPIC_NAMES = (
    *(topic.name for topic in (*catalogue.INPUTS, *catalogue.OUTPUTS)),
    catalogue.FEDERATION_ROUNDS,
    catalogue.FEDERATION_UPDATES,
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="PURVEYOR_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        frozen=True,
    )

    kafka: str | None = None
    """Bootstrap servers, as host:port separated by commas. If unset, those of the running `purveyor up`."""
    redis: SecretStr | None = None
    """A redis://, rediss:// or redis+sentinel:// URL. If unset, that of the running `purveyor up`."""
    data: str = Field(default_factory=lambda: user_data_dir("purveyor"))
    """The folder of the store and of the embedded servers' data."""
    store: SecretStr | None = None
    """Where the archive and model files go, as a folder or an fsspec URL; `store` in the data folder if unset."""
    prefix: KafkaName = "purveyor."
    """Put before the names of topics, consumer groups and Redis keys."""
    topics: dict[str, KafkaName] = {}
    """Whole names for topics that should not be the prefix and the usual name."""
    mappings: dict[str, Mapping] = {}
    """A mapping for each input topic whose messages have a shape of their own."""
    partitions: int = Field(6, ge=1)
    """Of each topic that Purveyor creates. It caps the number of workers that get work."""
    replication: int | None = Field(None, ge=1)
    """Copies of each topic that Purveyor creates; if unset, three, or as many as there are brokers."""
    worker_id: KafkaName | None = None
    """A name that a worker keeps across restarts and shares with no other. If unset, one is kept in the data folder."""
    session_timeout: float = Field(10, ge=6)
    """Seconds of silence after which a worker's partitions go to the others."""
    agents: list[FilePath] = []
    """Python files with [agents of your own](agents.md), which every worker runs."""
    failure_limit: int = Field(100, ge=1)
    """Valid messages that a job may fail on, with few answers between, before it stops making dead letters."""
    dead_letter_days: int = Field(90, ge=1, le=100_000)
    """The retention that `dead-letters` is created with."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged."""
    web_port: int = Field(8642, ge=0, le=65535)
    """The port of the dashboard, metrics and health checks; 0 takes a free one."""

    kafka_security: KafkaSecurity = KafkaSecurity()
    schema_registry: SchemaRegistrySettings = SchemaRegistrySettings()
    suppliers: SupplierSettings = SupplierSettings()
    items: ItemSettings = ItemSettings()
    backorder: BackorderSettings = BackorderSettings()
    federation: FederationSettings = FederationSettings()
    trainer: TrainerSettings = TrainerSettings()
    web: WebSettings = WebSettings()
    webhook: WebhookSettings = WebhookSettings()

    def topic(self, name: str) -> str:
        """The name that a topic has in Kafka."""
        return self.topics.get(name) or self.prefix + name

    def topic_named(self, typed: str) -> str:
        """The catalogue's name for a topic that a user named either way."""
        for name in TOPIC_NAMES:
            if typed in (name, self.topic(name)):
                return name
        raise UserError(f"There is no topic {typed!r}. Choose from: {', '.join(TOPIC_NAMES)}.")

    @field_validator("data")
    @classmethod
    def _at_home(cls, folder: str) -> str:
        return os.path.expanduser(folder)

    @field_validator("topics", "mappings", mode="before")
    @classmethod
    def _by_topic(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        # A variable's name cannot hold a hyphen.
        named = {name.replace("_", "-"): value for name, value in given.items()}
        if unknown := set(named) - set(TOPIC_NAMES):
            raise ValueError(f"there is no topic {min(unknown)!r}; choose from {', '.join(TOPIC_NAMES)}")
        return named

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        file = TomlConfigSettingsSource(settings_cls, os.environ.get("PURVEYOR_CONFIG", "purveyor.toml"))
        folder = os.environ.get("PURVEYOR_SECRETS") or None
        secrets = NestedSecretsSettingsSource(file_secret_settings, folder, secrets_dir_missing="error")
        return init_settings, env_settings, secrets, file
