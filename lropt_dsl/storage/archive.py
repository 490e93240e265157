"""A tree of JSON values and arrays, as one uncompressed zip file."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError

FORMAT, VERSION = "lropt_dsl", 1
MANIFEST, MANIFEST_BYTES = "manifest.json", 64 * 2**20


def write(path: Path, tree: dict[str, Any]) -> None:
    """Replace the file in one step, so that any failure leaves an earlier one intact."""
    arrays: dict[str, Array] = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"{len(arrays)}.npy"] = value
        return {"$array": name}

    header = {"format": FORMAT, "version": VERSION}
    manifest = json.dumps(header | tree, default=refer, allow_nan=False)
    path = path.resolve()  # Through a link, rather than over it.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
                for name, array in arrays.items():
                    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:  # Name the user's file, not the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Any]:
    """The tree in a file. Nothing larger than the file itself is ever unpacked."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _manifest(archive, os.fstat(file.fileno()).st_size)
                if manifest["version"] <= VERSION:
                    return _with_arrays(manifest, archive, set())
        except Exception as error:  # zipfile, json and NumPy raise a dozen kinds on bad bytes.
            raise damaged(path, error) from error
    raise DataError(
        f"{path} has format version {manifest['version']}, but this release reads up to version "
        f"{VERSION}. Upgrade lropt_dsl."
    )


def damaged(path: Path, error: Exception) -> DataError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
    return DataError(
        f"{path} is damaged, or was not written by save() ({cause[:300]}). Restore it from a "
        "copy, or save it again."
    )


def _manifest(archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has been compressed")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ValueError("it claims to hold more than its own size")
    if archive.getinfo(MANIFEST).file_size > MANIFEST_BYTES:
        raise ValueError("its manifest is too large")
    manifest = json.loads(archive.read(MANIFEST))
    version = manifest["version"]
    if manifest["format"] != FORMAT or type(version) is not int or version < 1:
        raise ValueError("its format is unknown")
    return manifest


def _with_arrays(node: Any, archive: zipfile.ZipFile, used: set[str]) -> Any:
    if isinstance(node, list):
        return [_with_arrays(item, archive, used) for item in node]
    if not isinstance(node, dict):
        return node
    if "$array" not in node:
        return {key: _with_arrays(value, archive, used) for key, value in node.items()}
    if (name := node["$array"]) in used:
        raise ValueError(f"{name} is used twice")
    used.add(name)
    # Unlike np.load, this allocates nothing on the word of the array's header.
    stream = io.BytesIO(content := archive.read(name))
    np.lib.format.read_magic(stream)
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} does not hold numbers")
    entries = np.frombuffer(content, dtype, offset=stream.tell())
    if not entries.size and max(shape) > len(content) * 2**20:
        raise ValueError(f"{name} has an impossible shape")
    return entries.reshape(shape, order="F" if by_columns else "C")
