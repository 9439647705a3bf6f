"""The saved file: a zip archive of ``fit.json`` and one ``.npy`` file for each array."""

import copy
import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

import linstat
from linstat.exceptions import ArgumentError, LinstatError, StorageError
from linstat.storage.encoding import Decoder, Encoder

FORMAT_VERSION = 1
_MANIFEST = "fit.json"


class Saveable:
    """Gives a model or a fit its pickle, which holds the same plain data as a saved file."""

    def _has_storable_rows(self) -> bool:
        raise AssertionError("subclasses say where their rows are")

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        write(self, buffer, remove_data=not self._has_storable_rows())
        # Public names only, so that a pickle outlives any change of layout.
        return linstat.load, (buffer,)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate


def save(fit: object, path: str | os.PathLike[str] | IO[bytes], *, remove_data: bool) -> None:
    """Write `fit` beside `path` and then rename it, so that a failure destroys nothing."""
    if not isinstance(path, str | os.PathLike):
        write(fit, _binary_file(path, "write"), remove_data=remove_data)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            write(fit, file, remove_data=remove_data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)


def write(fit: object, file: IO[bytes], *, remove_data: bool) -> None:
    """Write `fit` to an open binary file."""
    encoder = Encoder(remove_data=remove_data)
    manifest = {
        "format": "linstat",
        "version": FORMAT_VERSION,
        "written_by": linstat.__version__,
        "fit": encoder.encode(fit),
        "arrays": len(encoder.arrays),
    }
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Read what `write` wrote. The classes it holds must have been imported."""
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


def _read(file: IO[bytes], label: str) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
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
        return Decoder(arrays).decode(manifest["fit"])
    except (LinstatError, MemoryError):
        raise
    except Exception as error:  # zipfile and numpy report damage with a dozen kinds of error.
        raise StorageError(
            f"{label} is not a fit saved by linstat, or is truncated or damaged ({error})."
        ) from error
