"""Which copy of a model on the Hugging Face Hub is meant, and how it is fetched."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError


@dataclass(frozen=True, kw_only=True)
class HubOptions:
    """These mean what they do in transformers' `from_pretrained`."""

    revision: str | None = None
    """For a hub id: a branch, tag or commit. ID@REVISION says the same."""
    subfolder: str | None = None
    """The folder of the repository that holds the model."""
    token: str | None = None
    """For a private repository. By default HF_TOKEN, or that of `hf auth login`."""
    cache_dir: Path | None = None
    """Where downloads are kept."""
    local_files_only: bool = False
    """Use only what was downloaded before."""
    force_download: bool = False
    """Download the files again."""


HUB_OPTIONS = tuple(field.name for field in fields(HubOptions))


def take_hub_options(options: dict[str, Any]) -> dict[str, Any]:
    """Moves them out of a call's keyword arguments."""
    return {name: options.pop(name) for name in HUB_OPTIONS if name in options}


def locate(name: str, **options: Any) -> tuple[str, dict[str, Any]]:
    """A folder or a hub id, and the options that still apply to it. A folder needs none."""
    if unknown := options.keys() - HUB_OPTIONS:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    hub = {key: value for key, value in options.items() if value not in (None, "")}
    repository, _, revision = name.partition("@")
    if Path(name).exists():
        if hub.get("revision", "main") != "main":
            raise DkplmError(f"{name}: is a folder here, so it has no revision {hub['revision']}. Name a hub id.")
        return str(Path(name, hub["subfolder"])) if "subfolder" in hub else name, {}
    if revision and not name.startswith(("/", ".")):
        if hub.setdefault("revision", revision) != revision:
            raise DkplmError(f"{name}: names another revision than {hub['revision']}. Give only one.")
        return repository, hub
    return name, hub
