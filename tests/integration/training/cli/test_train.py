from tests.support.commands import (
    REPOSITORY,
    assert_success,
    build_command,
    get_error_line,
    run_cli,
    start_process,
    wait_until,
)
from tests.support.network_monitor import NetworkMonitor
from tests.support.photos import CLASS_NAMES, write_scenes
from training.checkpoint import load_checkpoint


def test_train_command_resumes_after_kill_without_network_or_dataset_writes(synthetic_dataset, tmp_path):
    write_scenes(tmp_path / "canopy", [0])
    output_path = tmp_path / "model.safetensors"
    dataset_files = sorted(synthetic_dataset.rglob("*"))
    arguments = ("yolo-ssm", "--data", synthetic_dataset, "--background", tmp_path / "canopy", "--out", output_path)
    arguments += ("--imgsz", 64, "--epochs", 4, "--batch", 4)
    with start_process(build_command("edge-train", *arguments), tmp_path / "first.log"):
        wait_until(output_path.with_suffix(".resume").exists)

    monitor = NetworkMonitor(tmp_path / "monitor")
    output = assert_success(monitor.run(build_command("edge-train", *arguments)))
    assert "resuming after epoch" in output
    assert "Epoch 1/4" not in output
    assert "val mAP50" in output
    metadata = load_checkpoint(output_path).metadata
    assert metadata.completed_epochs == 4
    assert metadata.class_names == CLASS_NAMES
    assert metadata.input_hw == (64, 64)
    assert monitor.addresses == set()
    assert sorted(synthetic_dataset.rglob("*")) == dataset_files
    assert "already holds a finished run" in get_error_line(run_cli("edge-train", *arguments))


def test_train_command_requires_parent_checkpoint_for_pruned_architecture(synthetic_dataset, tmp_path):
    output_path = tmp_path / "edge.safetensors"
    arguments = ("scout-edge", "--data", synthetic_dataset, "--imgsz", 64, "--epochs", 1, "--out", output_path)
    assert "is pruned from a trained scout" in run_cli("edge-train", *arguments).stderr
    assert_success(run_cli("edge-train", *arguments, "--start-from", REPOSITORY / "weights/scout.safetensors"))
    assert load_checkpoint(output_path).metadata.architecture == "scout-edge"
