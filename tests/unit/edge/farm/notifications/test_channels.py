import pytest

from edge.farm.config import NotifyConfig
from edge.farm.notifications.channels import load_channels
from edge.utils import errors
from edge.utils.errors import ConfigError, MissingExtraError

SECRET = "s3cret-token"


def test_load_channels_rejects_invalid_url_without_revealing_it(caplog):
    with pytest.raises(ConfigError, match=r"notify\[1\]") as error_info:
        load_channels([NotifyConfig(url=f"nonsense://{SECRET}")])
    assert SECRET not in str(error_info.value)
    assert SECRET not in caplog.text


def test_load_channels_names_missing_extra_only_when_needed(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert load_channels([]) == []
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[notify\]"'):
        load_channels([NotifyConfig(url="json://localhost")])
