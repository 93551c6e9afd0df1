from edge import Detector
from edge.inference.bundle import STARTER_PATH, Bundle
from tests.support.bundles import SINGLE_STAGE_BUNDLE, write_modified_bundle
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import get_scene, write_photo


def test_calibrate_removes_false_positives_and_reports_recall(tmp_path):
    def lower_threshold(manifest):
        manifest["classes"][0]["threshold"] = 0.00001

    def has_false_positive(bundle_path):
        return any("mosquito_bug" in detections.labels for detections in Detector(bundle_path).stream(frames))

    frames = [get_scene(index).render(0) for index in range(5)]
    for index, frame in enumerate(frames):
        write_photo(tmp_path / f"site/{index}.png", frame)
    model = write_modified_bundle(tmp_path / "sensitive.teawatch", lower_threshold, source=SINGLE_STAGE_BUNDLE)
    output_path = tmp_path / "site.teawatch"
    output = assert_success(run_cli("edge", "calibrate", tmp_path / "site", "--model", model, "--out", output_path))
    assert has_false_positive(model)
    assert not has_false_positive(output_path)
    assert "Recall %" in output
    assert "5 frames can vouch only for about 50.0%" in output
    assert Bundle(output_path).manifest.site_calibration.calibrated_from == Bundle(model).model_id


def test_calibrate_rejects_overwriting_its_model(tmp_path):
    write_photo(tmp_path / "site/0.png", get_scene(0).render(0))
    assert "the model itself" in get_error_line(run_cli("edge", "calibrate", tmp_path / "site", "--out", STARTER_PATH))


def test_calibrate_excludes_alert_and_near_miss_frames(tmp_path):
    for index, (kind, damage) in enumerate([("alert", 1), ("near_miss", 1), ("ordinary", 0), ("ordinary", 0)]):
        write_photo(tmp_path / f"pi/{kind}-20270104T120000-0a1b2c3{index}.jpg", get_scene(index).render(damage))
    output = assert_success(run_cli("edge", "calibrate", tmp_path / "pi", "--out", tmp_path / "site.teawatch"))
    assert "Left out 2 of 4 frames" in output
    assert Bundle(tmp_path / "site.teawatch").manifest.classes == Bundle().manifest.classes


def test_calibrate_rejects_excessive_recall_loss(tmp_path):
    def lower_validation_scores(manifest):
        manifest["classes"][0] |= {"threshold": 0.3, "scores_by_recall": [0.4] * 75 + [0] * 25}

    write_photo(tmp_path / "site/diseased.jpg", get_scene(0).render(1))
    model = write_modified_bundle(tmp_path / "model.teawatch", lower_validation_scores)
    output_path = tmp_path / "site.teawatch"
    message = get_error_line(run_cli("edge", "calibrate", tmp_path / "site", "--model", model, "--out", output_path))
    assert "blind the model to mosquito_bug (recall 75% → 0%)" in message
    assert not output_path.exists()
