"""The config file of `edge dashboard` and `edge fleet`."""

import difflib
from datetime import time
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from edge.protocol.config import MqttConfig
from edge.protocol.connection import Broker
from edge.utils.config import BaseConfig, ConfigPath, SecretPath, load_config_file, parse_config_values, read_secret
from edge.utils.errors import ConfigError

DASHBOARD_DIRECTORY_NAME = "teawatch-dashboard"
"""The name of the dashboard's default state directory."""
_DEFAULT_BROKER_URL = "mqtt://127.0.0.1:1883"


class NotifyConfig(BaseConfig):
    """One `[[notify]]` section: a notification channel."""

    url: str | None = Field(None, repr=False, description="An Apprise URL")
    url_file: SecretPath | None = Field(None, description="A file that contains only the URL")

    @model_validator(mode="after")
    def _validate_url_source(self) -> "NotifyConfig":
        if bool(self.url) == bool(self.url_file):
            raise ValueError("give it either `url` or `url_file`")
        return self

    def read_url(self) -> str:
        """Return the Apprise URL from `url` or `url_file`. It may contain a secret."""
        return (read_secret(self.url_file, "notify.url_file") if self.url_file else self.url or "").strip()


class SiteConfig(BaseConfig):
    """The `[estate]` section: the map and the notification settings."""

    outline: ConfigPath | None = Field(None, description="A GeoJSON file to draw under the map's cameras")
    page_url: str | None = Field(None, description="The dashboard's URL, for links in notifications")
    digest_at: time | None = Field(time(6), description="The local time of the daily digest; false disables it")
    silent_minutes: float = Field(5, ge=0, le=10_000, description="How long a device is offline before a notification")

    @field_validator("page_url")
    @classmethod
    def _validate_page_url(cls, url: str) -> str:
        if not url.strip().startswith(("http://", "https://")) or "@" in url:
            raise ValueError('write it as "http://HOST:8080", with no login')
        return url.strip().rstrip("/")

    @field_validator("digest_at", mode="before")
    @classmethod
    def _normalize_digest_time(cls, value: object) -> object:
        if value is False:
            return None
        if not isinstance(value, str | time):
            raise ValueError('write it as "06:00", or false for no digest')
        return value.strip().zfill(len("06:00")) if isinstance(value, str) else value


class FarmConfig(BaseConfig):
    """The whole file. Other sections are ignored, so that the server can share a device's file."""

    model_config = ConfigDict(extra="ignore")
    mqtt: MqttConfig | None = None
    notify: list[NotifyConfig] = []
    estate: SiteConfig = SiteConfig()

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelt_sections(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in values.keys() - cls.model_fields.keys():
            prefix = name.lower()[: len("notify")]  # so that "notifications" matches too
            if matches := difflib.get_close_matches(prefix, cls.model_fields, 1, cutoff=0.7):
                raise ConfigError(f"unknown section `{name}`. Did you mean `{matches[0]}`?")
        if not values.keys() & cls.model_fields.keys():
            raise ConfigError("`mqtt` is missing. Add it.")
        return values


def load_farm_config(path: Path | None, url: str | None) -> tuple[FarmConfig, Broker]:
    """Return the config in `path` and its broker: the file's `[mqtt]` section, else `url`, else localhost."""
    fallback = parse_config_values({"mqtt": {"url": url or _DEFAULT_BROKER_URL}}, Path.cwd(), FarmConfig)
    config = load_config_file(path, FarmConfig) if path else fallback
    if path and url and config.mqtt:
        raise ConfigError("Give --broker or a --config with an [mqtt] section, not both.")
    mqtt = config.mqtt or fallback.mqtt
    assert mqtt
    return config, mqtt.build_broker()


def load_broker(path: Path | None, url: str | None) -> Broker:
    """Return the broker that `load_farm_config` selects."""
    return load_farm_config(path, url)[1]
