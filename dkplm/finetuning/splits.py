"""A run's prepared rows. The main rank writes each split once, and every rank maps the same file."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dkplm.core.atomic import staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import file_checksum, fingerprint
from dkplm.data.files import read_json
from dkplm.storage.run_folder import ROWS_FOLDER
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.preparation import Preparation
from dkplm.tasks.store import WindowFile
from dkplm.training.cluster import Cluster

PREPARATION_VERSION = 5
"""Raise it when the same rows would be prepared otherwise, so that a resumed run prepares them again."""


def _write(preparation: Preparation, source: Path, path: Path) -> Iterator[None]:
    """A file that an earlier attempt at the run left whole is kept."""
    with suppress(DkplmError, OSError):
        if read_json(path.with_suffix(".json"))["checksum"] == file_checksum(path):
            return
    coverage = Coverage()
    with staged(path) as stage:
        yield from preparation.write(source, stage, coverage)
    write_json(path.with_suffix(".json"), {"checksum": file_checksum(path), "coverage": vars(coverage)})


def prepare_split(
    cluster: Cluster, preparation: Preparation, source: Path, out: Path, inputs: object
) -> tuple[WindowFile, Coverage]:
    """`inputs` is a JSON value that changes with anything that the prepared rows depend on."""
    path = out / ROWS_FOLDER / f"{fingerprint(inputs, PREPARATION_VERSION)}.arrow"
    work, is_done = _write(preparation, source, path), False
    # The ranks meet after each piece of the work, so that none waits long enough to time out.
    while not cluster.total([is_done]).any():
        with cluster.together():
            is_done = cluster.is_main and next(work, "done") == "done"
    with cluster.together():
        if not path.exists():
            raise DkplmError(f"{out}: rank {cluster.rank} cannot see it. Put --out on a shared file system.")
        return WindowFile(path), Coverage.from_json(read_json(path.with_suffix(".json"))["coverage"])


def remove_splits(out: Path) -> None:
    """Also removes `out` if that leaves it empty, as it does for a run that was refused before it began."""
    shutil.rmtree(out / ROWS_FOLDER, ignore_errors=True)
    with suppress(OSError):
        out.rmdir()
