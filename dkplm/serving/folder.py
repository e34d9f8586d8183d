"""The model that a folder holds now: loaded from a private copy, and again whenever the folder changes."""

import atexit
import ctypes
import gc
import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dkplm.core.atomic import scratch
from dkplm.core.errors import DkplmError, first_line
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.stored import INDEX_FOLDER
from dkplm.saved.files import CONFIG_FILE, GRAPH_FOLDER, MANIFEST
from dkplm.serving.operations import Operations

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5


def _listed(folder: Path) -> list[str]:
    """The files of a model that needs nothing else. It is empty for a run, a hub id or a damaged folder."""
    with suppress(DkplmError, OSError, KeyError, TypeError):
        manifest = MANIFEST.read(folder)
        if "path" not in (read_json(folder / CONFIG_FILE)["graph"] or ()):
            names = [MANIFEST.file, *manifest["checksums"], *manifest["editable"]]
            return [name for name in names if not (Path(name).is_absolute() or ".." in Path(name).parts)]
    return []


def _stamp(folder: Path) -> list[object]:
    """It changes if a file is written or replaced, or if a link on the way leads elsewhere."""
    stamp: list[object] = []
    for name in _listed(folder) or [CONFIG_FILE]:
        with suppress(OSError, ValueError):
            state = (folder / name).stat()
            stamp.append((name, state.st_ino, state.st_size, state.st_mtime_ns))
    return stamp


def _copy(folder: Path, names: list[str], copy: Path) -> None:
    graph = folder / GRAPH_FOLDER
    if graph.is_dir() and not (graph / INDEX_FOLDER).exists() and os.access(graph, os.W_OK):
        # Made in the copy, the linker's index would be made again at every start.
        Linker(Graph(graph))
    copy.mkdir(0o700)
    for file in [*(folder / name for name in names), *graph.glob(f"{INDEX_FOLDER}/[!.]*/*")]:
        # Loading says which file is missing.
        with suppress(FileNotFoundError):
            (target := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def _tidy() -> None:
    """Frees what is left of other models. Later collections skip the rest, or each would stall every thread."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    # glibc would keep the freed memory, which is about a model's size.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@dataclass
class WatchedModel:
    name: str
    load: Callable[[str], "Predictor"]
    in_place: bool = False
    """A model's files are memory-mapped, so without the copy, writing over one would end the process."""
    loads: int = 0
    update_failed: bool = False

    def __post_init__(self) -> None:
        self._tried = self._seen = _stamp(Path(self.name))
        self._dropped = threading.Event()
        """Set when a model is no longer used, or has failed to load."""
        self._removals: list[Callable[[], object]] = []
        self._open()
        gc.freeze()
        # Triton's bindings would report frozen objects as leaks.
        atexit.register(gc.unfreeze)

    def _open(self) -> None:
        folder = Path(self.name).resolve()
        with ExitStack() as stack:
            stack.callback(self._dropped.set)
            place = str(folder) if folder.is_dir() else self.name
            if not self.in_place and (names := _listed(folder)):
                place = str(stack.enter_context(scratch(Path(tempfile.gettempdir(), "dkplm-serve"))))
                logger.info("Loading %s from a copy, %s.", self.name, place)
                _copy(folder, names, Path(place))
            try:
                self.operations = Operations(self.load(place))
            except DkplmError as error:
                raise DkplmError(str(error).replace(place, self.name)) from None
            # A batch that has begun keeps the old model, and its copy, until it ends.
            self._removals.append(weakref.finalize(self.operations, stack.pop_all().close))
        self.loads += 1

    def check(self) -> None:
        """Loads the folder if it has changed, and has then stayed the same since the last check."""
        if self._dropped.is_set():
            self._dropped.clear()
            _tidy()
        before, self._seen = self._seen, _stamp(Path(self.name))
        if not before or self._seen != before or before == self._tried:
            return
        self._tried = before
        try:
            self._open()
        except Exception as error:
            logger.warning("The update cannot be loaded, so the earlier model stays. %s", first_line(error))
            self.update_failed = True
        else:
            logger.info("Took up the updated %s.", self.name)
            self.update_failed = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Takes up updates until the block ends, and then removes the copies."""

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                self.check()

        stop, thread = threading.Event(), threading.Thread(target=watch, name="watcher")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            for remove in self._removals:
                remove()
