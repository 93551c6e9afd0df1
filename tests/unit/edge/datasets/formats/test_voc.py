import pytest

from edge.utils.errors import DataError
from tests.support.datasets import CLASS_NAMES, read_objects, replace_in_file, write_file, write_voc

BOX_XML = "<bndbox><xmin>50.0</xmin><ymin>25.0</ymin><xmax>150.0</xmax><ymax>75.0</ymax></bndbox>"


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_box"),
    [
        pytest.param(
            "</bndbox>",
            "</bndbox><attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>",
            (75, 0, 125, 100),
            id="cvat rotation",
        ),
        pytest.param(
            BOX_XML,
            "<robndbox><cx>100</cx><cy>50</cy><w>100</w><h>50</h><angle>1.5708</angle></robndbox>",
            (75, 0, 125, 100),
            id="robndbox",
        ),
        pytest.param(
            BOX_XML,
            "<polygon><x1>10</x1><y1>20</y1><x2>90</x2><y2>20</y2><x3>50</x3><y3>60</y3></polygon>",
            (10, 20, 90, 60),
            id="polygon",
        ),
        pytest.param(
            "</object>",
            "</object><object><name>x</name><deleted>1</deleted></object>",
            (50, 25, 150, 75),
            id="deleted object",
        ),
        pytest.param("200</width><height>100", "400</width><height>200", (25, 12, 75, 38), id="downscaled image"),
    ],
)
def test_read_voc_interprets_tool_specific_geometry(tmp_path, old_text, new_text, expected_box):
    write_voc(tmp_path)
    replace_in_file(tmp_path / "val/c.xml", old_text, new_text)
    assert read_objects(tmp_path)["c"] == ("val", [(CLASS_NAMES[1], expected_box)])


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("<xmax>150.0", "<xmax>900", r"c\.xml: object 1: its coordinates lie outside"),
        ("</object>", "", r"c\.xml: it is not valid XML .*line 1"),
        ("200</width><height>100", "100</width><height>200", "is 200×100 when upright"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY a "b">]><annotation>', "defines XML entities"),
    ],
)
def test_read_voc_rejects_invalid_document(tmp_path, old_text, new_text, expected_error):
    write_voc(tmp_path)
    replace_in_file(tmp_path / "val/c.xml", old_text, new_text)
    with pytest.raises(DataError, match=expected_error):
        read_objects(tmp_path)


def test_read_voc_rejects_image_labelled_in_another_format(tmp_path):
    write_voc(tmp_path)
    (tmp_path / "train/b.xml").unlink()
    write_file(tmp_path / "train/b.txt", "1 0.5 0.5 1 1")
    with pytest.raises(DataError, match=r"b\.txt is not in the format of the other labels"):
        read_objects(tmp_path)
