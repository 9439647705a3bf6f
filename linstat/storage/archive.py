"""The saved file: its length, then a zip archive of ``fit.json`` and a ``.npy`` for each array.

The length lets a reader stop at the end of one fit in a stream that holds several.
"""

import copy
import io
import json
import os
import shutil
import struct
import uuid
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

import linstat
from linstat.exceptions import ArgumentError, LinstatError, StorageError
from linstat.storage.encoding import Decoder, Encoder
from linstat.storage.migrations import migrate
from linstat.storage.records import Tree
from linstat.stored import FORMAT_VERSION

Place = str | os.PathLike[str] | IO[bytes]

_MANIFEST = "fit.json"
_MAGIC = b"\x89linstat"
_HEADER = struct.Struct("<8sQ")
_CHUNK = 2**24


class Picklable(ABC):
    """Gives a model or a fit its pickle, which holds the same plain data as a saved file."""

    @abstractmethod
    def __has_rows__(self) -> bool:
        """Say whether the rows are in memory, where they can be saved."""

    def __reduce__(self) -> tuple[Callable[[Place], object], tuple[io.BytesIO]]:
        # Public names only, so that a pickle outlives any change of layout.
        return linstat.load, (_in_memory(self, remove_data=not self.__has_rows__()),)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate


class Saveable(Picklable):
    """Gives a fit `save`."""

    def save(self, path: Place, remove_data: bool = False) -> None:
        """Write the fit to a file that `linstat.load` opens in this or any later release.

        Parameters
        ----------
        path : str, path or binary file
            Where to write. Fits saved to one open file are loaded from it in the same order.
        remove_data : bool
            Keep no rows. The fit still predicts and prints its summary. A fit on a Dask frame is
            always saved this way.
        """
        remove_data = remove_data or not self.__has_rows__()
        if not isinstance(path, str | os.PathLike):
            _send(_binary_file(path, "write"), _in_memory(self, remove_data=remove_data))
        elif Path(path).exists() and not Path(path).is_file():
            content = _in_memory(self, remove_data=remove_data)
            with Path(path).open("wb") as pipe:
                _send(pipe, content)
        else:
            _replace(self, path, remove_data=remove_data)

    def remove_data(self) -> None:
        """Free the rows, leaving the fit as if saved with ``remove_data=True`` and loaded."""
        light = vars(linstat.load(_in_memory(self, remove_data=True)))
        vars(self).clear()
        vars(self).update(light)


def _replace(fit: object, path: str | os.PathLike[str], *, remove_data: bool) -> None:
    """Write `fit` beside `path` and then rename it, so that a failure destroys nothing."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if target.exists():
            target.open("ab").close()  # Renaming would replace even a read-only file.
        with draft.open("wb") as file:
            _write(fit, file, remove_data=remove_data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _in_memory(fit: object, *, remove_data: bool) -> io.BytesIO:
    _write(fit, buffer := io.BytesIO(), remove_data=remove_data)
    buffer.seek(0)
    return buffer


def _send(file: IO[bytes], content: io.BytesIO) -> None:
    shutil.copyfileobj(content, file)
    file.flush()


def _write(fit: object, file: IO[bytes], *, remove_data: bool) -> None:
    """Write `fit` to an empty file that can seek."""
    encoder = Encoder(remove_data=remove_data)
    manifest = {
        "format": "linstat",
        "version": FORMAT_VERSION,
        "written_by": linstat.__version__,
        "rowless": remove_data,
        "fit": encoder.encode(fit),
        "arrays": len(encoder.arrays),
    }
    file.write(bytes(_HEADER.size))
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    length = file.tell() - _HEADER.size
    file.seek(0)
    file.write(_HEADER.pack(_MAGIC, length))


def read(path: Place) -> Tree:
    """Read the next fit from `path`, in the present format."""
    if not isinstance(path, str | os.PathLike):
        return _read(_binary_file(path, "read"), "The file")
    with Path(path).open("rb") as file:
        return _read(file, repr(os.fspath(path)))


def _binary_file(file: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise ArgumentError(
            f"path must be a path or a file open in binary mode, not {type(file).__name__}."
        )
    return file


def _take(file: IO[bytes], size: int) -> io.BytesIO:
    """Read `size` bytes, or all that is left. A pipe gives them a few at a time."""
    taken = io.BytesIO()
    while chunk := file.read(min(size - taken.tell(), _CHUNK)):
        taken.write(chunk)
    return taken


def _next_archive(file: IO[bytes]) -> zipfile.ZipFile:
    header = _take(file, _HEADER.size).getvalue()
    if not header and file.seekable() and file.tell():
        # A file that was just written need not be rewound, if it is plain which fit is meant.
        file.seek(0)
        archive = _next_archive(file)
        if file.read(1):
            file.seek(0, os.SEEK_END)
            raise StorageError("The file has no more fits. Call seek(0) to read from its first.")
        return archive
    if header.startswith(_MAGIC):
        return zipfile.ZipFile(_take(file, _HEADER.unpack(header)[1]))
    # Format 1 has no length, and zipfile finds the last archive in a file.
    content = header + file.read()
    archive = zipfile.ZipFile(io.BytesIO(content))
    while header.startswith(b"PK") and (start := archive.infolist()[0].header_offset):
        file.seek(start - len(content), os.SEEK_CUR)
        archive = zipfile.ZipFile(io.BytesIO(content := content[:start]))
    return archive


def _read(file: IO[bytes], label: str) -> Tree:
    try:
        with _next_archive(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] > FORMAT_VERSION:
                raise StorageError(
                    f"{label} was saved by a newer linstat ({manifest.get('written_by')}, format "
                    f"version {manifest['version']}); this one reads up to version "
                    f"{FORMAT_VERSION}. Upgrade linstat to open it."
                )
            arrays = []
            for number in range(manifest["arrays"]):
                with archive.open(f"{number}.npy") as member:
                    arrays.append(np.load(member, allow_pickle=False))
                    # A damaged shape stops short of the end, where the checksum is compared.
                    member.read()
        tree = Tree(Decoder(arrays).decode(manifest["fit"]), manifest.get("rowless", False))
        if manifest["version"] == 1:
            tree.rowless = any(each.kept or each.tag == "removed_sample" for each in tree.records())
        migrate(tree, manifest["version"])
        return tree
    except (LinstatError, MemoryError):
        raise
    except Exception as error:  # zipfile and numpy report damage with a dozen kinds of error.
        raise StorageError(
            f"{label} is not a fit saved by linstat, or is truncated or damaged ({error!r})."
        ) from error
