from tests.support.commands import run_cli
from tests.support.videos import generate_noise_frames, move_mp4_index_to_front, write_video


def test_detect_prints_readable_frames_of_truncated_video_and_fails(tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_noise_frames(10))
    data = move_mp4_index_to_front(path.read_bytes())
    path.write_bytes(data[: len(data) // 2])
    result = run_cli("edge", "detect", path, "--json")
    assert result.returncode == 1
    assert "a.mp4#0" in result.stdout
    assert "a.mp4 is cut short" in result.stderr
