import re

import pytest

from edge.device.config import DaemonConfig, load_config
from edge.utils.errors import ConfigError
from tests.support.commands import REPOSITORY

MINIMAL_CONFIG = """
[device]
id = "block-7"
state_dir = "state"

[mqtt]
url = "mqtt://127.0.0.1:1883"

[[camera]]
name = "north"
source = "photos/"
interval = 0
"""


@pytest.fixture
def load_text(tmp_path):
    (tmp_path / "photos").mkdir()

    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "edge.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "edge.toml")

    return write_and_load


def test_load_config_resolves_paths_relative_to_file(load_text, tmp_path):
    config = load_text(MINIMAL_CONFIG)
    assert config.device.state_dir == tmp_path / "state"
    assert config.camera[0].resolved_source.type == "folder"
    assert config.camera[0].resolved_source.location == str(tmp_path / "photos")


@pytest.mark.parametrize(("source", "expected_name"), [("~/photos", "photos"), ("~old", "~old")])
def test_load_config_expands_tilde_only_for_home_directory(load_text, tmp_path, monkeypatch, source, expected_name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "~old").mkdir()
    (camera,) = load_text(MINIMAL_CONFIG.replace("photos/", source)).camera
    assert camera.resolved_source.location == str(tmp_path / expected_name)


def test_load_config_accepts_bom_and_crlf(load_text):
    assert load_text(MINIMAL_CONFIG.replace("\n", "\r\n"), "utf-8-sig") == load_text(MINIMAL_CONFIG)


def test_load_config_reads_secret_from_systemd_credentials(load_text, tmp_path, monkeypatch):
    (tmp_path / "photos/word").write_text("hunter2\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "photos"))
    config = load_text(MINIMAL_CONFIG.replace("[mqtt]", '[mqtt]\nusername = "a"\npassword_file = "word"'))
    assert config.mqtt.build_broker().password == "hunter2"


def test_is_active_supports_hours_across_midnight(load_text):
    (camera,) = load_text(MINIMAL_CONFIG + 'hours = "22:30-6"').camera
    assert [camera.is_active(60 * hour) for hour in (22, 23, 5, 6)] == [False, True, True, False]


def test_load_config_rejects_utf16(load_text):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        load_text(MINIMAL_CONFIG, "utf-16")


def test_load_config_takes_defaults_from_systemd_and_hardware(load_text, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/teawatch")
    monkeypatch.setattr("edge.device.config.read_system_file", lambda path: "10000000c0ffee")
    config = load_text('[mqtt]\nurl = "mqtts://broker"\n[[camera]]\nname = "a"\nsource = 0')
    # A change of the formula would rename every deployed device.
    assert config.device.id == "tea-9b976ab099"
    assert str(config.device.state_dir) == "/var/lib/teawatch"
    assert config.mqtt.build_broker().port == 8883
    assert config.camera[0].resolved_source.location == "/dev/video0"
    assert config.camera[0].resolved_source.interval_s == 60


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("interval", "intervall", "unknown key `camera[1].intervall`. Did you mean `interval`?"),
        ("[mqtt]", "[MQTT]", "unknown key `MQTT`. Did you mean `mqtt`?"),
        ("id =", "colour =", "unknown key `device.colour`. Use: id, state_dir,"),
        ('name = "north"', "", "`camera[1].name` is missing"),
        ("[[camera]]", "[camera]", "Head it with [[camera]]"),
        ("interval = 0", "interval = -1", "`camera[1].interval`: Input should be greater than or equal to 0"),
        ("interval = 0", "interval = nan", "`camera[1].interval`"),
        ("block-7", "block/7", "`device.id`: it is part of MQTT topics"),
        ("north", "north#1", "`camera[1].name`: it is part of MQTT topics"),
        ("photos/", "fotos/", "fotos does not exist"),
        ("photos/", "~photos", "For your home folder, start it with ~/"),
        ("photos/", "p" * 300, "File name too long"),
        ("photos/", "photos\\u0000", "null character"),
        ('"state"', '"~state"', "`device.state_dir`: no user or directory has the name after its ~"),
        ("[mqtt]", '[model]\nbundle = "~farm.teawatch"\n[mqtt]', "`model.bundle`: no user or directory"),
        ("[mqtt]", '[mqtt]\nusername = "a"\npassword_file = "~hunter2"', "`mqtt.password_file`: no user or directory"),
        ("photos/", "ftp://admin:hunter2@camera/1", "that kind of address is not supported"),
        ("photos/", "rtsp://admin:hunter2/x@camera/1", "Use `password_file` for the password"),
        ("photos/", "admin:hunter2@camera/1", "It does not exist"),
        ("interval = 0", 'hours = "6am to 6pm"', 'hours`: write it as "06:00-18:00"'),
        (
            "interval = 0",
            '[[camera.zone]]\nname = "a"\npoint = []',
            "`camera[1].zone[1].point`. Did you mean `points`?",
        ),
        ("interval = 0", '[[camera.zone]]\nname = "a"\npoints = [[0, 0], [640, 480]]', "less than or equal to 1"),
        ("[mqtt]", '[updates]\npublic_key = "hunter2"\n[mqtt]', "it is not a public key"),
        ("mqtt://127.0.0.1:1883", "127.0.0.1", "`mqtt.url`: write it as"),
        ("127.0.0.1:1883", "farm..local", "`mqtt.url`: write it as"),
        ("1883", "99999", "`mqtt.url`: write it as"),
        ("mqtt://", "mqtt://me:hunter2@", "Use `username` and `password_file`"),
        ("[mqtt]", '[mqtt]\npassword = "hunter2"', "Did you mean `password_file`?"),
        ("[mqtt]", '[mqtt]\nca_file = "ca.pem"', "Start it with mqtts://"),
        ("[mqtt]", "[alerts]\nconfirm_frames = 9\n[mqtt]", "Raise window_frames"),
        ("interval = 0", '[[camera]]\nname = "north"\nsource = "simulated"', "two cameras share a name"),
        ('"north"', "“north”", "line 10"),
    ],
)
def test_load_config_reports_error_in_one_line_without_secrets(load_text, old, new, expected):
    with pytest.raises(ConfigError, match=re.escape(expected)) as error_info:
        load_text(MINIMAL_CONFIG.replace(old, new))
    assert "hunter2" not in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_sample_config_is_valid_and_every_key_is_documented(load_text):
    sample = (REPOSITORY / "systemd/teawatch.toml").read_text()
    assert load_text(sample).camera[0].name == "north"
    manual = (REPOSITORY / "docs/config.md").read_text()
    for section in DaemonConfig.model_json_schema()["$defs"].values():
        for key in section["properties"]:
            assert f"{key} = " in sample or f".{key}]]" in sample
            assert f"`{key}`" in manual or f".{key}]]`" in manual
