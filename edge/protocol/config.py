"""The `[mqtt]` section of a config file."""

import ssl
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from edge.protocol.connection import Broker
from edge.utils.config import BaseConfig, ConfigPath, SecretPath, read_secret
from edge.utils.errors import ConfigError, summarize_error

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class MqttConfig(BaseConfig):
    """The broker's address, the credentials for it, and the limits on its use."""

    url: str = Field(description="mqtt://HOST[:PORT], or mqtts:// for verified TLS")
    username: str | None = Field(None, description="For a broker that asks for a login")
    password_file: SecretPath | None = Field(None, description="A file that holds only the password")
    ca_file: ConfigPath | None = Field(None, description="The broker's certificate authority; by default the system's")
    cert_file: SecretPath | None = Field(None, description="This device's certificate, for a broker that asks for one")
    key_file: SecretPath | None = Field(None, description="Its private key, unless cert_file holds that too")
    protocol: str = Field("auto", pattern=r"^(auto|5|3\.1\.1)$", description="auto tries MQTT 5, then 3.1.1")
    daily_budget_mb: float | None = Field(None, ge=0, description="Past this, photos and sightings wait; alerts go")
    home_assistant: bool = Field(True, description="Announce the device to Home Assistant")

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        # Neither message repeats the URL, which may hold a password.
        if "@" in url:
            raise ValueError("it must not hold a login. Use `username` and `password_file`")
        try:
            parts = urlsplit(url.strip())
            if parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
                return url.strip()
        except ValueError:
            pass
        raise ValueError('write it as "mqtt://HOST:1883", or "mqtts://HOST:8883" for TLS')

    @model_validator(mode="after")
    def _reject_ineffective_keys(self) -> "MqttConfig":
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username. Add one")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file. Add one")
        if (self.ca_file or self.cert_file) and urlsplit(self.url).scheme != "mqtts":
            raise ValueError("a certificate is set, but the url has no TLS. Start it with mqtts://")
        return self

    def build_broker(self) -> Broker:
        """Return the connection parameters, with the certificates and the password read from their files."""
        parts = urlsplit(self.url)
        return Broker(
            host=str(parts.hostname),
            port=parts.port or _DEFAULT_PORTS[parts.scheme],
            tls=self._create_tls_context() if parts.scheme == "mqtts" else None,
            username=self.username,
            password=read_secret(self.password_file, "mqtt.password_file") if self.password_file else None,
            use_mqtt5=None if self.protocol == "auto" else self.protocol == "5",
        )

    def _create_tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigError(
                f"Cannot use mqtt.ca_file {self.ca_file}: {summarize_error(error)}. Give a PEM file."
            ) from None
        try:
            if self.cert_file:
                # Without a password argument, OpenSSL would prompt on an unattended terminal.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise ConfigError(
                f"Cannot use mqtt.cert_file and key_file: {summarize_error(error)}. Give a PEM pair with no passphrase."
            ) from None
        return context
