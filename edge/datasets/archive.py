"""Extraction of a zipped dataset, with guards against zip bombs and path traversal."""

import os
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from edge.images import MAX_PHOTO_BYTES
from edge.utils.errors import DataError, summarize_error

MAX_FILE_COUNT = 500_000
MAX_EXTRACTED_BYTES = 100 * 10**9
# Images hardly compress, so above a small size a high ratio means that the archive holds something else.
MAX_COMPRESSION_RATIO = 100
_RATIO_EXEMPT_BYTES = 200_000_000
_UTF8_NAME_FLAG = 0x800


def extract_archive(archive_path: Path, output_directory: Path) -> Path:
    """Extract a zip into `output_directory`, which must not exist.

    Return the dataset's root: the first directory that holds anything but a single subdirectory.
    """
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [(member, _get_member_path(archive_path, member)) for member in archive.infolist()]
            _check_size_limits(archive_path, archive.infolist(), output_directory.parent)
            output_directory.mkdir()
            for member, relative_path in members:
                if not member.filename.endswith(("/", "\\")) and relative_path.parts[:1] != ("__MACOSX",):
                    output_path = output_directory / relative_path
                    output_path.parent.mkdir(parents=True, exist_ok=True)
                    # A symbolic link is written as a regular file, so nothing can be reached through it.
                    with archive.open(member) as source, output_path.open("wb") as destination:
                        shutil.copyfileobj(source, destination)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError) as error:
        raise DataError(
            f"Cannot extract {archive_path}: {summarize_error(error)}. Unzip it yourself, or copy it again."
        ) from None
    root = output_directory
    while len(entries := list(root.glob("[!.]*"))) == 1 and entries[0].is_dir():
        root = entries[0]
    return root


def _get_member_path(archive_path: Path, member: zipfile.ZipInfo) -> Path:
    # macOS writes UTF-8 without setting the flag. Encoding as CP437 recovers the name's original bytes.
    name = member.filename if member.flag_bits & _UTF8_NAME_FLAG else os.fsdecode(member.filename.encode("cp437"))
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise DataError(f"{archive_path} holds {name}, which lies outside its directory. Zip the dataset again.")
    return Path(*path.parts)


def _check_size_limits(archive_path: Path, members: list[zipfile.ZipInfo], temporary_directory: Path) -> None:
    total_bytes = sum(member.file_size for member in members)
    max_bytes_by_ratio = max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * archive_path.stat().st_size)
    is_exceeded_by_limit = {
        f"{MAX_FILE_COUNT:,} files": len(members) > MAX_FILE_COUNT,
        f"{MAX_PHOTO_BYTES // 10**6} MB a file": any(member.file_size > MAX_PHOTO_BYTES for member in members),
        f"{MAX_EXTRACTED_BYTES // 10**9} GB extracted": total_bytes > MAX_EXTRACTED_BYTES,
        f"{MAX_COMPRESSION_RATIO} times its own size": total_bytes > max_bytes_by_ratio,
    }
    for limit, is_exceeded in is_exceeded_by_limit.items():
        if is_exceeded:
            raise DataError(f"{archive_path} is over the limit of {limit}. If you trust it, unzip it yourself.")
    if total_bytes > shutil.disk_usage(temporary_directory).free:
        raise DataError(
            f"{archive_path} does not fit into {temporary_directory.parent}. Set TMPDIR, or unzip it yourself."
        )
