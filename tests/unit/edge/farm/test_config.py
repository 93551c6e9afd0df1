import pytest

from edge.farm.config import load_farm_config
from edge.utils.errors import ConfigError
from tests.support.servers import HOST


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[[notifications]]\nurl = 'x'", "Did you mean `notify`"),
        ("[notify]\nurl = 'x'", r"Head it with \[\[notify\]\]"),
        ("[[notify]]", "either `url` or `url_file`"),
        ("[estate]\ndigest_at = 6", '"06:00"'),
    ],
)
def test_load_farm_config_rejects_invalid_section(tmp_path, text, expected_message):
    (tmp_path / "farm.toml").write_text(text)
    with pytest.raises(ConfigError, match=expected_message):
        load_farm_config(tmp_path / "farm.toml", None)


def test_load_farm_config_accepts_device_config(tmp_path):
    sections = "".join(f"[{name}]\n" for name in ("device", "model", "alerts", "updates", "[camera]"))
    (tmp_path / "edge.toml").write_text(f"{sections}[mqtt]\nurl = 'mqtt://{HOST}:1'")
    _, broker = load_farm_config(tmp_path / "edge.toml", None)
    assert broker.port == 1
