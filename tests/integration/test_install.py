"""The device install, from a wheel, in a new virtual environment outside the checkout."""

import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY, assert_success, get_error_line


def run_installed(environment, program, *arguments):
    command = [environment / "bin" / program, *arguments]
    return subprocess.run(command, cwd=environment.parent, capture_output=True, text=True)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    path = tmp_path_factory.mktemp("device") / "env"
    subprocess.run([sys.executable, "-m", "venv", path], check=True)
    assert_success(run_installed(path, "pip", "wheel", "--no-deps", REPOSITORY))
    wheels = path.parent.glob("*.whl")
    assert_success(run_installed(path, "pip", "install", "--constraint", REPOSITORY / "constraints.txt", *wheels))
    return path


def test_install_is_under_450_mb(environment):
    assert sum(path.lstat().st_blocks * 512 for path in environment.rglob("*")) < 450e6


def test_install_excludes_torch(environment):
    assert "No module named 'torch'" in run_installed(environment, "python", "-c", "import torch").stderr


def test_install_includes_systemd_unit(environment):
    assert "Type=notify" in (environment / "share/teawatch/systemd/teawatch.service").read_text()


def test_demo_emits_opened_alert(environment):
    assert '"event":"opened"' in assert_success(run_installed(environment, "edge", "demo"))


@pytest.mark.parametrize(
    ("command_line", "extra"),
    [
        ("edge-train yolo-ssm --data d", "export"),
        ("edge-export a.pt --data d --out a.teawatch", "export"),
        ("edge-eval a.teawatch --data d", "export"),
        ("edge-bench --chart a.png", "chart"),
        ("edge detect a.jpg --variant openvino-int8", "openvino"),
    ],
)
def test_command_names_missing_extra(environment, command_line, extra):
    assert f'pip install ".[{extra}]"' in get_error_line(run_installed(environment, *command_line.split()))
