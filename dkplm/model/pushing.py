"""Uploads a whole model to the Hugging Face Hub. transformers' own methods leave out nested folders."""

import shutil
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file
from transformers.utils.hub import create_and_tag_model_card, hf_api

from dkplm.core.errors import StrPath
from dkplm.linker.index import anchors
from dkplm.linker.stored import INDEX_FOLDER
from dkplm.saved.files import CONFIG_FILE, GRAPH_FOLDER, MANIFEST, WEIGHTS_FILE

PUSH_OPTIONS = {"commit_description", "commit_message", "create_pr", "learnt_names", "private", "revision", "token"}
"""Those that `save_pretrained` hands on."""


def push(model: Any, repo_id: str, *, private: bool | None = None, tags: Any = None, **options: Any) -> Any:
    """`options` are those of `upload`."""
    hub, token, revision = hf_api(), options.get("token"), options.get("revision")
    options.pop("max_shard_size", None)
    repo_id = hub.create_repo(repo_id, private=private, token=token, exist_ok=True).repo_id
    if revision and not (revision.startswith("refs/pr/") or options.get("create_pr")):
        hub.create_branch(repo_id, branch=revision, token=token, exist_ok=True)
    with TemporaryDirectory() as folder:
        if tags := [*(model.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]:
            create_and_tag_model_card(repo_id, tags, token=token).save(Path(folder, "README.md"))
        return upload(model, repo_id=repo_id, folder_path=folder, **options)


def upload(
    model: Any, *, folder_path: StrPath, learnt_names: bool | None = None, state_dict: Any = None, **options: Any
) -> Any:
    """`HfApi.upload_folder`, with the whole model at the folder's top. Weights that lie there are the ones it takes.

    It uploads a copy, since training may go on meanwhile.
    """
    folder, learnt_names = Path(folder_path), model.push_learnt_names if learnt_names is None else learnt_names
    weights = load_file(folder / WEIGHTS_FILE) if (folder / WEIGHTS_FILE).exists() else state_dict
    files = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    files = list(filter_repo_objects(files, ignore_patterns=options.get("ignore_patterns")))
    left_out = [CONFIG_FILE, WEIGHTS_FILE, MANIFEST.file, f"{GRAPH_FOLDER}/*"]
    # A model or a graph in a subfolder has learnt names too.
    left_out += [] if learnt_names else [f"*/{anchors.FOLDER}/*", f"*/{INDEX_FOLDER}/*"]
    with ExitStack() as stack:
        stage = Path(stack.enter_context(TemporaryDirectory()))
        model.save_pretrained(stage, state_dict=weights, learnt_names=learnt_names)
        for file in filter_repo_objects(files, ignore_patterns=left_out):
            (stage / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / file, stage / file)
        options.setdefault("delete_patterns", f"{GRAPH_FOLDER}/*")
        result = hf_api().upload_folder(folder_path=stage, **options)
        if isinstance(result, Future):
            kept = stack.pop_all()
            result.add_done_callback(lambda _: kept.close())
        return result
