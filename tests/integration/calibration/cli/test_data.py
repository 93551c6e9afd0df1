import re
import shutil

import numpy as np
import pytest

from edge.cameras.base import Frame
from edge.datasets.dataset import Dataset
from edge.farm.history.database import History
from edge.images import read_photo
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import get_scene, write_photo
from tests.support.replay import Replay


@pytest.fixture
def dataset_copy(synthetic_dataset, tmp_path):
    return shutil.copytree(synthetic_dataset, tmp_path / "dataset")


@pytest.fixture
def corrupt_dataset(dataset_copy):
    """A dataset whose `val` has a truncated image, and a mirrored copy of a `train` image."""
    truncated_path = dataset_copy / "images/val/8.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:9000])
    write_photo(dataset_copy / "images/val/9.jpg", read_photo(dataset_copy / "images/train/0.jpg")[:, ::-1])
    return dataset_copy


def read_labels_by_name(dataset_path):
    dataset = Dataset(dataset_path)
    return {
        sample.image_path.name: sample.labels for split in dataset.split_names for sample in dataset.get_samples(split)
    }


def test_check_finds_leak_in_real_export_and_split_removes_it(real_data, tmp_path):
    source_directory = real_data / "tea-voc-export"
    output = assert_success(run_cli("edge-data", "check", source_directory, "--sheet", tmp_path / "sheet.jpg"))
    assert "the splits leak. 75 photos" in output
    assert re.search(r"Anthracnose +6 +1 +7", output)
    assert read_photo(tmp_path / "sheet.jpg").shape[1] == 1920

    assert_success(run_cli("edge-data", "split", source_directory, cwd=tmp_path))
    output_directory = tmp_path / "tea-voc-export-split"
    assert "No leak" in assert_success(run_cli("edge-data", "check", output_directory))
    source_labels = read_labels_by_name(source_directory)
    output_labels = read_labels_by_name(output_directory)
    assert output_labels.keys() == source_labels.keys()
    for name, labels in source_labels.items():
        np.testing.assert_allclose(output_labels[name].xyxy, labels.xyxy, atol=1e-5)
        assert output_labels[name].class_ids.tolist() == labels.class_ids.tolist()


def test_check_lists_every_error_and_still_reports(corrupt_dataset):
    (corrupt_dataset / "labels/train/1.txt").write_text("9 0.5 0.5 0.1 0.1")
    (corrupt_dataset / "labels/train/2.txt").write_text("\n0 320 320 90 90")
    result = run_cli("edge-data", "check", ".", cwd=corrupt_dataset)
    assert re.findall(r"(\d\.\w+)(?:, line (\d))?", result.stderr) == [("1.txt", "1"), ("2.txt", "2"), ("8.jpg", "")]
    assert result.returncode == 1
    assert "11 photos are valid; 1 could not be read; 2 label errors" in result.stdout
    assert sorted(path.name for path in corrupt_dataset.iterdir()) == ["data.yaml", "images", "labels"]


def test_train_skips_corrupt_image_and_warns_of_leak(corrupt_dataset, tmp_path):
    result = run_cli("edge-train", "lightteanet", "--data", corrupt_dataset, "--epochs", 1, "--imgsz", 64, cwd=tmp_path)
    assert "8.jpg is cut short" in result.stderr
    assert "the splits leak" in result.stderr
    assert "1 of the photos could not be read" in result.stderr
    assert result.returncode == 1
    assert (tmp_path / "runs/lightteanet.safetensors").exists()


def test_split_copies_class_directories_only_outside_the_source(tmp_path):
    for seed in range(12):
        class_directory = tmp_path / "dataset" / ("-diseased", "healthy")[seed % 2]
        write_photo(class_directory / f"{seed // 2}.jpg", get_scene(seed).render(0))
    assert "lies inside the dataset" in get_error_line(run_cli("edge-data", "split", ".", cwd=tmp_path / "dataset"))

    assert_success(run_cli("edge-data", "split", "dataset", cwd=tmp_path))
    dataset = Dataset(tmp_path / "dataset-split")
    assert dataset.class_names == ["-diseased", "healthy"]
    assert [len(dataset.get_samples(split)) for split in dataset.split_names] == [8, 2, 2]


@pytest.mark.parametrize(("has_empty_files", "expected_used", "expected_unused"), [(True, 14, 0), (False, 8, 6)])
def test_split_treats_unlabelled_val_as_background_only_with_empty_files(
    dataset_copy, tmp_path, has_empty_files, expected_used, expected_unused
):
    for label_path in dataset_copy.glob("labels/val/*"):
        if has_empty_files:
            label_path.write_text("")
        else:
            label_path.unlink()
    assert_success(run_cli("edge-data", "split", dataset_copy, cwd=tmp_path))
    dataset = Dataset(tmp_path / "dataset-split")
    assert sum(len(dataset.get_samples(split)) for split in dataset.split_names) == expected_used
    assert len(dataset.find_unused_images()) == expected_unused


def test_split_removes_duplicates_and_reports_missing_classes(dataset_copy, tmp_path):
    shutil.copy(dataset_copy / "images/train/5.jpg", dataset_copy / "images/val/0 copy.jpg")
    (dataset_copy / "labels/train/1.txt").write_text("1 0.5 0.5 0.2 0.2")
    output = assert_success(run_cli("edge-data", "split", dataset_copy, cwd=tmp_path))
    assert "Left out 1 exact duplicates" in output
    assert "`val` has no leaf_rust" in output
    assert "`test` has no leaf_rust" in output
    assert "5.jpg = " in output
    assert sorted(int(path.stem) for path in tmp_path.glob("dataset-split/images/*/*")) == list(range(14))


def test_harvest_converts_verdicts_to_boxes_or_background(synthetic_dataset, tmp_path):
    history = History(tmp_path)
    frame = Frame(get_scene(0).render(1), "synthetic")
    for event_number, verdict in enumerate(("right", "wrong", None), 1):
        replay = Replay(tmp_path / "field" / str(event_number), max_sample_bytes=1e7)
        replay.process_labels(frame=frame)
        (alert,) = [
            event for _ in range(5) for event in replay.process_labels("leaf_rust", box=(64, 64, 320, 320), frame=frame)
        ]
        replay.store.close()
        history.ingest_message("teawatch/block-7/alert", alert.to_bytes())
        history.set_verdict(event_number, verdict)
    history.close()

    options = ["--dashboard", ".", "--add-to", synthetic_dataset, "--out", "new"]
    assert_success(run_cli("edge-data", "harvest", "field", *options, cwd=tmp_path))

    dataset = Dataset(tmp_path / "new")
    imported_tiles = sorted(
        (sample.image_path.name.split("-")[0], sample.labels.xyxy.astype(float).round(2).tolist())
        for sample in dataset.get_samples("train")
        if "-" in sample.image_path.name
    )
    assert imported_tiles == [("alert", []), ("alert", [[0.1, 0.1, 0.5, 0.5]]), *[("ordinary", [])] * 3]
    assert dataset.is_model_labelled
    assert len(dataset.get_samples("val")) == 6
    assert len(list(tmp_path.glob("new/images/review/*"))) == 4
