"""The files of a model's folder, and its manifest, which has every file's checksum."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dkplm.core.errors import DkplmError, first_line
from dkplm.core.fingerprint import fingerprint
from dkplm.core.hub import locate
from dkplm.core.integrity import checksums_of, user_cache, verify_checksums
from dkplm.data.files import read_json
from dkplm.data.formats import Format
from dkplm.graph import store
from dkplm.graph.store import Graph
from dkplm.graph.vectors import FOLDER as VECTORS_FOLDER
from dkplm.graph.vectors import Vectors, has_vectors, load_vectors, save_vectors, vectors_folder
from dkplm.linker.stored import INDEX_FOLDER, linker_files
from dkplm.saved.settings import FORMAT_VERSION, Settings

MANIFEST = Format(kind="model", file="manifest.json", version=FORMAT_VERSION, made_by="dkplm export")
CONFIG_FILE, WEIGHTS_FILE, VECTORS_FILE = "config.json", "model.safetensors", "vectors.safetensors"
GRAPH_FOLDER = "graph"
ONNX = Format(kind="onnx", file="onnx.json", version=1, made_by="dkplm export --onnx")
"""A model whose manifest lists this file holds ONNX networks in place of WEIGHTS_FILE."""
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
COPY_AGAIN = "Copy or download the whole model folder again."


def onnx_only(name: str) -> DkplmError:
    return DkplmError(
        f"{name}: is an ONNX export, which holds no PyTorch weights. For this, use the model that it was exported from."
    )


def is_onnx(name: str, **options: Any) -> bool:
    """The file itself may be left from an export that another model was copied, saved or pushed over."""
    # Opening it as any other model will say what is wrong.
    with suppress(DkplmError, OSError, ValueError):
        manifest = find_file(name, MANIFEST.file, **options)
        return manifest is not None and ONNX.file in MANIFEST.read(Path(manifest).parent).get("checksums", ())
    return False


@contextmanager
def opening(name: str) -> Iterator[None]:
    """Turns a failure into one line."""
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        remedy = "Check the name or the folder." + " A private repository needs a token." * ("token=" in str(error))
        raise DkplmError(f"{name}: cannot be loaded as a model ({first_line(error)}). {remedy}") from None


def copy_graph(graph: Graph, vectors: Vectors, anchors: list[str], target: Path) -> None:
    """Copies a graph's own files, and nothing else that its folder may hold.

    The vectors and the named anchors are those that the model was trained with. The graph may have others by now.
    """
    own = (graph.path / store.FORMAT.file, *graph.path.glob("*.npy"), *linker_files(graph, anchors))
    copies = {target / file.relative_to(graph.path): file for file in own}
    if is_current := has_vectors(graph) and load_vectors(graph).fingerprint == vectors.fingerprint:
        copies |= {target / VECTORS_FOLDER / file.name: file for file in vectors_folder(graph).iterdir()}
    # `copytree` would carry over a read-only mode, which makes the copy hard to remove.
    for copy, file in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    if not is_current:
        save_vectors(Graph(target), vectors.entity, vectors.relation, space=vectors.space)


def _note(graph_fingerprint: str) -> Path:
    return user_cache() / "graphs" / fingerprint(graph_fingerprint)


def noted_place(graph_fingerprint: str) -> str | None:
    """Where this user's saved models had that graph of their pre-training, against which scored rows are checked."""
    with suppress(OSError):
        return _note(graph_fingerprint).read_text(encoding="utf-8", errors="surrogateescape")
    return None


def remove_paths(config: Settings) -> None:
    """A saved model may travel, so where its graphs were is noted in the user's cache instead."""
    for record in config.graph_records():
        record.pop("relative_path", None)
        if (path := record.pop("path", None)) and Path(path, store.FORMAT.file).exists():
            with suppress(OSError):
                (note := _note(record["fingerprint"])).parent.mkdir(parents=True, exist_ok=True)
                note.write_text(path, encoding="utf-8", errors="surrogateescape")


def write_manifest(folder: Path, without: Collection[str] = ()) -> None:
    """Lists the files of a new folder. Those that transformers rewrites, or that users edit, get no checksum."""
    names = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    names = {name for name in names if not name.startswith(f"{GRAPH_FOLDER}/{INDEX_FOLDER}/")} - {
        MANIFEST.file,
        *without,
    }
    editable = names & {CONFIG_FILE, *TOKENIZER_FILES}
    MANIFEST.write(folder, {"checksums": checksums_of(folder, names - editable), "editable": sorted(editable)})


def find_file(name: str, file: str, **options: Any) -> str | None:
    """A file of a folder or of a hub repository, or None if it has no such file."""
    name, hub = locate(name, **options)
    if Path(name).is_dir():
        return str(path) if (path := Path(name, file)).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(name, file, **hub)
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise OSError(f"{name} is neither a folder nor a hub id") from None


def fetch_model(name: str, *, needs_weights: bool = False, **options: Any) -> Path:
    """The local folder of a model's path or hub id, checked for damage. `options` are those of `HubOptions`."""
    given, (name, hub) = name, locate(name, **options)

    def fetch(file: str) -> str | None:
        return find_file(name, file, **hub)

    if (config := fetch(CONFIG_FILE)) is None:
        raise DkplmError(f"{name}: has no {CONFIG_FILE}, so it is not a model. Check the name or the folder.")
    folder = Path(config).parent
    if not Path(name).is_dir():
        # The snapshot's folder is named by its commit. Asking for that keeps all the files from one commit.
        hub["revision"] = Path(config).parents[len(Path(hub.get("subfolder") or "").parts)].name
    if read_json(config).get("format_version") == 1:
        for file in (WEIGHTS_FILE, VECTORS_FILE, *TOKENIZER_FILES):
            fetch(file)
        return folder
    if fetch(MANIFEST.file) is None:
        raise DkplmError(f"{folder / MANIFEST.file}: is missing. {COPY_AGAIN}")
    manifest = MANIFEST.read(folder)
    if needs_weights and ONNX.file in manifest["checksums"]:
        raise onnx_only(given)
    for file in (*manifest["checksums"], *manifest["editable"]):
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise DkplmError(f"{folder / MANIFEST.file}: lists {file!r}, which is outside the model. {COPY_AGAIN}")
        if fetch(file) is None:
            raise DkplmError(f"{folder / file}: is missing. {COPY_AGAIN}")
    verify_checksums(folder, manifest["checksums"], COPY_AGAIN)
    return folder
