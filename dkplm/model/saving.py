"""Saves and loads, beside a model's weights, what is not among its parameters."""

from pathlib import Path
from typing import Any, cast

from transformers import PreTrainedModel
from transformers.utils import cached_file

from dkplm.core.errors import DkplmError
from dkplm.model.config import DkplmConfig
from dkplm.model.vectors import VECTORS_FILE, Tables

HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


class ModelWithGraph(PreTrainedModel):
    config: DkplmConfig

    def set_vectors(self, tables: Tables) -> None:
        if tables.entity.shape[1] != self.config.entity_size:
            raise DkplmError(f"The vectors have width {tables.entity.shape[1]}, not {self.config.entity_size}.")
        encoder: Any = self.base_model
        encoder.vectors, encoder.placed_vectors = tables, None

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, **kwargs: Any) -> None:  # type: ignore[override]
        super().save_pretrained(save_directory, is_main_process=is_main_process, **kwargs)
        if is_main_process and self.config.knowledge != "none":
            cast("Any", self.base_model).require_vectors().save(Path(save_directory))

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model: Any = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.config.knowledge != "none":
            options = {name: kwargs[name] for name in HUB_OPTIONS if name in kwargs}
            file = cached_file(pretrained_model_name_or_path, VECTORS_FILE, **options)
            if file is None:
                raise DkplmError(f"{pretrained_model_name_or_path}: {VECTORS_FILE} is missing. Copy the whole folder.")
            model.set_vectors(Tables.load(file))
        return loaded
