"""Files as bytes and text: decompressed when read, and replaced atomically when written."""

import codecs
import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from kernml._core import parse
from kernml.data.rows import RowError
from kernml.run import Run

PathLike: TypeAlias = str | os.PathLike[str]
COMPRESSIONS = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}
_MOST_LINKS = 40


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
        if type(error) not in (ValueError, RowError) or str(error).startswith(str(path)):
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


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def write_compressed(path: Path, pieces: Iterable[bytes], run: Run) -> None:
    """`write_atomically`, compressed if the path's suffix says so."""
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        pieces = (parse.compress(piece, compression, run.part(0, 0)) for piece in pieces)
    write_atomically(path, pieces)


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    """Writes a new file and only then puts it in the old one's place, with its owner and
    permissions. A device, a pipe or an open stream such as /dev/stdout is written as it is."""
    try:
        if (descriptor := _descriptor(path)) is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            with open(descriptor, "wb", closefd=False) as file:
                file.writelines(pieces)
        elif path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            # A folder or a read-only file raises.
            with path.open("wb") as file:
                file.writelines(pieces)
        else:
            _replace(Path(os.path.realpath(path)), pieces)
    except OSError as error:
        if error.errno is not None:
            error.filename = str(path)
        raise


def _descriptor(path: Path) -> int | None:
    """The open file of this process that the path names, through any links."""
    folders = ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")
    for _ in range(_MOST_LINKS):
        own = map(os.path.realpath, folders)
        if path.name.isdecimal() and os.path.realpath(path.parent) in own:
            return int(path.name)
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _replace(final: Path, pieces: Iterable[bytes]) -> None:
    exists = final.exists()
    is_beside = not exists or os.access(final.parent, os.W_OK)
    folder = final.parent if is_beside else Path(tempfile.gettempdir())
    draft = folder / f".{final.name[:40]}.{os.urandom(6).hex()}.tmp"
    mode = 0o600 if exists else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if not exists:
            os.replace(draft, final)
        elif not (is_beside and _took_the_place(draft, final)):
            # Only writing into the old file keeps its owner, or is allowed at all.
            shutil.copyfile(draft, final)
    finally:
        draft.unlink(missing_ok=True)


def _took_the_place(draft: Path, final: Path) -> bool:
    old, new = final.stat(), draft.stat()
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
        shutil.copystat(final, draft)
        os.utime(draft)
        os.replace(draft, final)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL, errno.EBUSY):
            raise
        return False
    return True
