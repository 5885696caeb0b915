"""Files as bytes and text: decompressed when read, and replaced atomically when written."""

import codecs
import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from kernml._core import parse
from kernml.run import Run

PathLike: TypeAlias = str | os.PathLike[str]
COMPRESSIONS = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}


def as_path(path: PathLike, who: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{who}: expected a file's path, got {type(path).__name__}")
    return Path(path).expanduser()


def existing(path: PathLike, who: str) -> Path:
    """The path of a regular file, which can be opened more than once."""
    path = as_path(path, who)
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(mode):
        raise OSError(f"{who}: {path} is a pipe or a device; save its content to a file first")
    path.open("rb").close()
    return path


def format_suffix(path: Path) -> str:
    """The suffix before that of any compression, in lower case."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSIONS else suffix


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError or str(error).startswith(str(path)):
            raise
        joint = ", " if str(error).startswith("line ") else ": "
        raise ValueError(f"{path}{joint}{error}") from None


def read_bytes(path: Path, run: Run, most: int = 2**63) -> bytes:
    """The content, or its start, decompressed and without a byte order mark."""
    with naming(path):
        return parse.read_bytes(path, run, most).removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, run: Run, encoding: str | None = None) -> str:
    content = read_bytes(path, run)
    try:
        text = content.decode(encoding or "utf-8")
        if (at := text.find("\0")) < 0:
            return text.removeprefix("\ufeff")
        line = text.count("\n", 0, at) + 1
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    raise ValueError(
        f"{path}, line {line}: expected {encoding or 'UTF-8'} text; if the file is in another "
        "encoding, such as UTF-16 or Windows-1252, give encoding='utf-16' or encoding='cp1252'"
    )


def write_compressed(path: Path, pieces: Iterable[bytes], run: Run) -> None:
    """`write_atomically`, compressed if the path's suffix says so."""
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        pieces = (parse.compress(piece, compression, run.part(0, 0)) for piece in pieces)
    write_atomically(path, pieces)


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    """Writes a new file and only then puts it in the old one's place, with its permissions."""
    old = path.stat().st_mode if path.exists() else None
    if old is not None and not (stat.S_ISREG(old) and os.access(path, os.W_OK)):
        # A device or a pipe is written as it is; a folder or a read-only file raises.
        with path.open("wb") as file:
            file.writelines(pieces)
        return
    final = path.resolve()
    draft = final.with_name(f".{final.name[:40]}.{os.urandom(6).hex()}.tmp")
    mode = 0o666 if old is None else stat.S_IMODE(old)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            draft.chmod(mode)
        os.replace(draft, final)
    except OSError as error:
        if error.filename is not None:
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
