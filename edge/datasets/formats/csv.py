"""CSV files with the classes of each image, or with a row for each box."""

import ast
import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from edge.datasets.formats.annotations import ObjectAnnotation, create_box_annotation, normalize_annotations
from edge.datasets.formats.class_directories import UNLABELLED_CLASS_NAMES
from edge.datasets.formats.files import ImageResolver, read_label_text
from edge.datasets.formats.index import DatasetIndex, DatasetIndexBuilder
from edge.datasets.splits import SPLIT_ALIASES, find_split_in_path
from edge.utils.errors import DataError
from edge.utils.text import unescape_csv_cell

# Column names as `_normalize_column_name` returns them. Of several image columns, the first has the fullest path.
_IMAGE_COLUMNS = ("imagepath", "filepath", "path", "photo", "image", "file", "filename", "imagename", "imageid")
_LABEL_COLUMNS = ("label", "labels", "class", "classes", "classname", "disease", "diseases", "choice")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_BOX_COLUMN_SETS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_IGNORE_COLUMNS = ("difficult", "iscrowd", "isgroupof")
_SHAPE_COLUMN_PATTERN = re.compile(
    r"[xy](min|max|\d|center|centre)?|c[xy]|b?box.*|points|polygon|region.*|segmentation"
)
_BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "1.0", "x", "y", "yes", "true"), True),
    **dict.fromkeys(("0", "0.0", "", "n", "no", "false"), False),
}
_MISSING_VALUES = ("n/a", "#n/a", "na", "nan", "null", "-", "?")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20


class _LabelRow:
    """Interprets the cells of one row."""

    def __init__(self, cells: dict[str, str]) -> None:
        self._cells = cells
        self._values = {_normalize_column_name(column): cell for column, cell in cells.items()}
        self._box_columns = next((columns for columns in _BOX_COLUMN_SETS if self._values.keys() >= set(columns)), ())
        self.image_reference = next((self._values[column] for column in _IMAGE_COLUMNS if self._values.get(column)), "")
        self.has_box_columns = bool(self._box_columns)

    def parse_split(self) -> str | None:
        """Return the row's split, or None if it names none."""
        text = next((self._values[column] for column in _SPLIT_COLUMNS if column in self._values), "")
        if text and text.lower() not in SPLIT_ALIASES:
            raise DataError(f"{text!r} is not a split. Use train, val or test.")
        return SPLIT_ALIASES.get(text.lower())

    def parse_class_names(self) -> list[str]:
        """Return the classes from the label column, or else from one boolean column for each class."""
        if not self.has_box_columns and (shape_columns := list(filter(_SHAPE_COLUMN_PATTERN.fullmatch, self._values))):
            raise DataError(f"column `{shape_columns[0]}` is part of a shape. Give boxes as xmin, ymin, xmax and ymax.")
        label_columns = [column for column in _LABEL_COLUMNS if column in self._values]
        if len(label_columns) > 1:
            raise DataError(f"both `{label_columns[0]}` and `{label_columns[1]}` could hold the classes. Rename one.")
        if label_columns:
            return _parse_label_cell(self._values[label_columns[0]])
        class_cells = {
            column: cell.lower()
            for column, cell in self._cells.items()
            if _normalize_column_name(column) not in (*_IMAGE_COLUMNS, *_SPLIT_COLUMNS)
        }
        for column, cell in class_cells.items():
            if cell not in _BOOLEAN_VALUES:
                raise DataError(f"column `{column}` is not 0 or 1. If it holds class names, name it `labels`.")
        return [unescape_csv_cell(column) for column, cell in class_cells.items() if _BOOLEAN_VALUES[cell]]

    def parse_annotations(self, image_path: Path) -> list[ObjectAnnotation]:
        """Return the row's box in normalized coordinates, or an empty list for a background image."""
        class_names = self.parse_class_names()
        if not class_names and not any(self._values[column] for column in self._box_columns):
            return []
        if len(class_names) != 1:
            raise DataError("a box needs exactly one class. Correct it.")
        xyxy = [self._parse_number(column) for column in self._box_columns]
        annotation = create_box_annotation(class_names[0], xyxy, self._parse_number("rotation", "0"))
        is_ignored = any(_BOOLEAN_VALUES.get(self._values.get(column, "").lower()) for column in _IGNORE_COLUMNS)
        declared_wh = (self._parse_number("width", "0"), self._parse_number("height", "0"))
        return normalize_annotations([replace(annotation, is_ignored=is_ignored)], image_path, declared_wh)

    def _parse_number(self, column: str, default: str = "") -> float:
        try:
            return float(self._values.get(column) or default)
        except ValueError:
            raise DataError(f"`{column}` is not a number with a decimal point. Correct it.") from None


def read_csv(csv_paths: list[Path], root: Path) -> DatasetIndex:
    """Read CSV files whose images are below `root`. An image may have several rows."""
    resolver = ImageResolver(root)
    split_by_image: dict[Path, str] = {}
    classes_by_image: dict[Path, list[str]] = defaultdict(list)
    annotations_by_image: dict[Path, list[ObjectAnnotation]] = defaultdict(list)
    for csv_path in csv_paths:
        file_split = find_split_in_path(csv_path.relative_to(root)) if len(csv_paths) > 1 else None
        line_number = 0
        for line_number, cells in read_csv_rows(csv_path):
            row = _LabelRow(cells)
            try:
                image_path = resolver.resolve_reference(row.image_reference, csv_path)
                split = row.parse_split() or file_split or _get_directory_split(image_path, root)
                if (first_split := split_by_image.setdefault(image_path, split)) != split:
                    raise DataError(f"{image_path.name} is in both {first_split} and {split}. Keep it in one.")
                if row.has_box_columns:
                    annotations_by_image[image_path] += row.parse_annotations(image_path)
                else:
                    classes_by_image[image_path] += row.parse_class_names()
            except DataError as error:
                raise DataError(f"{csv_path}, line {line_number}: {error}") from None
        if not line_number:
            raise DataError(f"{csv_path} has no rows below its header. Export it again.")
    if annotations_by_image and classes_by_image:
        raise DataError(f"Some CSV files in {root} have boxes and some do not. Give the one with the labels.")
    if not any(annotations_by_image.values()) and not any(classes_by_image.values()):
        raise DataError(f"{csv_paths[0]} names no class. Add a `labels` column, with ; between a photo's classes.")

    builder = DatasetIndexBuilder(root)
    for image_path, annotations in annotations_by_image.items():
        builder.add_objects(split_by_image[image_path], image_path, annotations)
    for image_path, class_names in classes_by_image.items():
        if not any(name.lower() in UNLABELLED_CLASS_NAMES for name in class_names):
            builder.add_image_labels(split_by_image[image_path], image_path, class_names)
    return replace(builder.build(), requires_objects=False)


def read_csv_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number, and the cells by column name, of each non-empty row below the header.

    The header is the first row with an image column. Spreadsheets save with various delimiters, and may put title
    rows above it.
    """
    text = read_label_text(path)
    try:
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            if header := next(filter(_is_header, islice(rows, _MAX_TITLE_ROWS)), None):
                _require_unique_columns(path, header)
                for row in rows:
                    if any(row) and row != header:
                        yield reader.line_num, _map_cells_to_columns(header, row, f"{path}, line {reader.line_num}")
                return
    except csv.Error as error:
        raise DataError(f"{path} is not a CSV file ({error}). Save it as “CSV UTF-8”.") from None
    raise DataError(f"{path} has no header row. Start it with `photo,labels`.")


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _is_header(row: list[str]) -> bool:
    return len(list(filter(None, row))) > 1 and any(_normalize_column_name(cell) in _IMAGE_COLUMNS for cell in row)


def _require_unique_columns(path: Path, header: list[str]) -> None:
    columns = [_normalize_column_name(name) for name in header if name]
    for column in columns:
        if columns.count(column) > 1:
            raise DataError(f"{path} has two columns named `{column}`. Keep one.")


def _map_cells_to_columns(header: list[str], row: list[str], location: str) -> dict[str, str]:
    cells = list(zip(header + [""] * len(row), row + [""] * len(header), strict=False))
    # pandas writes its index into an unnamed first column.
    if any(cell for column, cell in cells[1:] if not column):
        raise DataError(f"{location} has more cells than the header. Put quotes around a cell with several classes.")
    return {column: cell for column, cell in cells if column}


def _get_directory_split(image_path: Path, root: Path) -> str:
    """Return the split that a directory between `root` and `image_path` is named exactly. The default is `train`."""
    names = image_path.parent.relative_to(root).parts if image_path.is_relative_to(root) else ()
    return next((SPLIT_ALIASES[name.lower()] for name in names if name.lower() in SPLIT_ALIASES), "train")


def _parse_label_cell(cell: str) -> list[str]:
    if cell.lower() in _MISSING_VALUES:
        raise DataError(f"{cell!r} is not a class. Leave the cell empty if the photo shows none, or remove the row.")
    if not cell.startswith(("[", "{")):
        return list(filter(None, map(str.strip, re.split(r"[;,|\n]", unescape_csv_cell(cell)))))
    # pandas writes ['a', 'b'], and Label Studio {"choices": ["a", "b"]}.
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = None
    class_names = value.get("choices") if isinstance(value, dict) else value
    if not (isinstance(class_names, list) and all(isinstance(name, str) and name.strip() for name in class_names)):
        raise DataError("its label is not a list of classes. For boxes or polygons, export as COCO or YOLO.")
    return class_names
