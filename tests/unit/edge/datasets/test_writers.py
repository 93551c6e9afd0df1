import pytest

from edge.datasets.dataset import Dataset
from edge.datasets.writers import write_dataset
from tests.support.datasets import (
    COCO_VAL_PATH,
    EXPECTED_OBJECTS,
    read_objects,
    replace_in_file,
    write_coco,
    write_labelme,
    write_voc,
)


@pytest.mark.parametrize(
    ("write_format", "label_path", "old_text", "new_text"),
    [
        (write_coco, COCO_VAL_PATH, '"bbox"', '"iscrowd": 1, "bbox"'),
        (write_coco, COCO_VAL_PATH, '"bbox"', '"ignore": 1, "bbox"'),
        (write_voc, "val/c.xml", "<bndbox>", "<difficult>1</difficult><bndbox>"),
        (write_labelme, "val/c.json", '"points"', '"difficult": true, "points"'),
    ],
)
def test_write_dataset_preserves_ignored_regions(tmp_path, write_format, label_path, old_text, new_text):
    source_directory = tmp_path / "source"
    write_format(source_directory)
    replace_in_file(source_directory / label_path, old_text, new_text)
    dataset = Dataset(source_directory)
    output_directory = tmp_path / "copy"
    output_directory.mkdir()
    splits = {split: dataset.get_samples(split) for split in dataset.split_names}

    write_dataset(output_directory, splits, dataset.class_names, is_model_labelled=False)

    for directory in (source_directory, output_directory):
        labels = Dataset(directory).get_samples("val")[0].labels
        assert labels.polygons == []
        assert labels.unique_class_ids == {1}
        assert labels.ignored.xyxy.tolist() == [[0.25, 0.25, 0.75, 0.75]]
        assert read_objects(directory)["b"] == EXPECTED_OBJECTS["b"]
