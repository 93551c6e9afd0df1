import pytest

from edge.datasets.dataset import Dataset
from edge.utils.errors import DataError
from tests.support.datasets import (
    read_class_names_by_image,
    read_objects,
    replace_in_file,
    write_blank_image,
    write_box_csv,
    write_file,
)


def open_csv_dataset(root, csv_text):
    for stem in "abc":
        write_blank_image(root / "photos" / f"{stem}.jpg")
    write_file(root / "labels.csv", csv_text)
    return Dataset(root)


@pytest.mark.parametrize(
    "csv_text",
    [
        "photo,labels,split\nphotos/a.jpg,mite;rust,train\nphotos/b.jpg,,train\nphotos/c.jpg,rust,val",
        '\ufeffSurvey;;\r\n;;\r\nImage;Class;Split\r\nA.JPG;"mite; rust";Train\r\nb;;\r\n;;\r\nc.jpg;Rust;valid\r\n',
        "file name\tmite\trust\tsplit\nphotos\\a.jpg\t1\tx\t\nb.jpg\t0\nc.jpg\t\tTRUE\tval",
        "photo,label,split\na.jpg,rust,train\na.jpg,mite,train\nb.jpg,,train\nc.jpg,rust,val",
        ",image,labels,set\n0,a.jpg,\"['mite', 'rust']\",train\n1,b.jpg,[],train\n2,c.jpg,['rust'],val",
        'id,image,choice,split\n1,/data/upload/1/0a1b2c3d-a.jpg,"{""choices"":[""mite"",""rust""]}",\n2,b,,\n3,c,rust,val',
    ],
)
def test_read_csv_accepts_dialects(tmp_path, csv_text):
    dataset = open_csv_dataset(tmp_path, csv_text)
    class_names = read_class_names_by_image(dataset, "train") | read_class_names_by_image(dataset, "val")
    assert class_names == {"a.jpg": ["mite", "rust"], "b.jpg": [], "c.jpg": ["rust"]}


def test_read_csv_reads_roboflow_file_in_each_split(tmp_path):
    for split, rows in (("train", "a.jpg, 1, 0, 0\nb.jpg, 0, 0, 1"), ("valid", "a.jpg, 0, 1, 0")):
        for stem in "ab":
            write_blank_image(tmp_path / split / f"{stem}.jpg")
        write_file(tmp_path / split / "_classes.csv", f"filename, mite, rust, Unlabeled\n{rows}")
    dataset = Dataset(tmp_path)
    assert read_class_names_by_image(dataset, "train") == {"a.jpg": ["mite"]}
    assert read_class_names_by_image(dataset, "val") == {"a.jpg": ["rust"]}


@pytest.mark.parametrize(
    ("csv_text", "expected_error"),
    [
        ("a.jpg,rust", "has no header row"),
        ("photo,labels\nz.jpg,rust", "line 2: there is no photo 'z.jpg'"),
        ("photo,labels\na.jpg,rust,mite", "line 2 has more cells than the header"),
        ("photo,labels\na.jpg,N/A", "line 2: 'N/A' is not a class"),
        ("photo,label,Label\na.jpg,rust,mite", "two columns named `label`"),
        ("photo,label,disease\na.jpg,rust,yes", "both `label` and `disease`"),
        ("photo,label,x,y,w,h\na.jpg,rust,1,1,4,4", "column `x` is part of a shape"),
        ('image,label\na.jpg,"[{""x"": 1, ""rectanglelabels"": [""rust""]}]"', "not a list of classes"),
        ("photo,kind\na.jpg,rust", "line 2: column `kind` is not 0 or 1"),
        ("photo,labels,split\na.jpg,rust,train\na.jpg,rust,val", "line 3: a.jpg is in both train and val"),
    ],
)
def test_read_csv_rejects_invalid_file(tmp_path, csv_text, expected_error):
    with pytest.raises(DataError, match=expected_error):
        open_csv_dataset(tmp_path, csv_text)


def test_read_csv_rejects_non_numeric_coordinate(tmp_path):
    write_box_csv(tmp_path)
    replace_in_file(tmp_path / "val/_annotations.csv", ",150,", ",wide,")
    with pytest.raises(DataError, match="line 2: `xmax` is not a number"):
        read_objects(tmp_path)
