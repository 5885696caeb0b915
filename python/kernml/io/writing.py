"""`write`: a dataset as a file that `read` gives back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Unpack

from kernml import checks
from kernml.data.dataset import as_dataset
from kernml.io import files
from kernml.io.fasta import write_fasta
from kernml.io.kernel_matrix import write_kernel_matrix
from kernml.io.reading import named_format
from kernml.io.sparse_writing import write_sparse
from kernml.io.tables.writers import write_delimited, write_parquet
from kernml.run import RunOptions, running

WRITERS: dict[str, Callable[..., Iterable[bytes]]] = {
    "sparse": write_sparse,
    "delimited": write_delimited,
    "csv": write_delimited,
    "tsv": partial(write_delimited, separator="\t"),
    "parquet": write_parquet,
    "fasta": write_fasta,
    "kernel": write_kernel_matrix,
}
_BY_KIND = {
    "vectors": "sparse",
    "a table": "csv",
    "sequences": "fasta",
    "a kernel matrix": "kernel",
}


def write(
    data: object,
    path: files.PathLike,
    *,
    format: str | None = None,
    comments: bool = True,
    **options: Unpack[RunOptions],
) -> None:
    """Writes a dataset, keeping every bit, name and id, or refuses what the format would lose.

    The suffix tells the format (`.svm`, `.csv`, `.tsv`, `.parquet`, `.fasta`) unless `format`
    does; failing both, the kind of rows does. A last `.gz`, `.bz2`, `.xz` or `.zst` compresses.
    An old file is replaced only once the new one is whole.

    `comments=False` leaves the features' names, ids, attributes and `positive` out of a sparse or
    kernel file, for LIBSVM's `svm_read_problem`, which takes no comments.
    """
    path, data = files.as_path(path, "write"), as_dataset(data)
    format = named_format(path, format, WRITERS, "write") or _BY_KIND.get(data.rows.kind)
    if format == "arff":
        raise ValueError("write: ARFF is only read; write CSV, which WEKA opens too")
    if not len(data) and format in ("sparse", "fasta", "kernel"):
        raise ValueError(f"write: there are no rows, and a {format} file holds nothing else")
    if format not in WRITERS:
        raise TypeError(f"write: no file format holds {data.rows.kind}")
    checks.one_of(checks.Arguments("write", comments=comments), "comments", (True, False))
    if not comments and format not in ("sparse", "kernel"):
        raise ValueError(f"write: comments=False is for sparse and kernel files, not {format}")
    writer = WRITERS[format] if comments else partial(WRITERS[format], comments=False)
    with running("write", **options) as run:
        files.write_compressed(path, writer(data, run), run)
