"""A backbone's tokenizer, with character offsets. Only loading one from a checkpoint imports transformers."""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import tokenizers

from dkplm.core.atomic import staged, write_json
from dkplm.core.backbones import FAMILIES, SUPPORTED
from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.core.fingerprint import fingerprint
from dkplm.core.hub import locate
from dkplm.data.files import open_text, read_json
from dkplm.text.document import whole_characters
from dkplm.text.encoding import Tokens, WordEncoder, encode_whole, words_are_independent

_PIPELINE, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
OUR_KEY = "dkplm_backbone"
SHORT_TEXT = 2000
"""One text of fewer characters repeats too few words to repay caching them."""


class Tokenizer:
    """Made by `Tokenizer.load`. It can be pickled, for worker processes."""

    def __init__(self, pipeline: str, settings: dict[str, Any]) -> None:
        self._pipeline, self._settings = pipeline, settings
        self.family: str = settings[OUR_KEY]["family"]
        self.max_length: int = settings[OUR_KEY]["max_length"]
        """The most tokens that the backbone has positions for, special tokens included."""

        backend = tokenizers.Tokenizer.from_str(pipeline)
        added = backend.get_added_tokens_decoder()
        self.special_ids: list[int] = sorted(index for index, token in added.items() if token.special)
        self.vocab_size: int = max([backend.get_vocab_size(with_added_tokens=False) - 1, *added]) + 1
        ids = {token.content: index for index, token in added.items()}
        self.cls_id: int = ids[settings["cls_token"]]
        self.sep_id: int = ids[settings["sep_token"]]
        self.mask_id: int = ids[settings["mask_token"]]
        self.pad_id: int = ids[settings["pad_token"]]
        self.between: list[int] = [self.sep_id] * (2 if self.family == "roberta" else 1)

        if isinstance(backend.model, tokenizers.models.Unigram):
            # XLM-R's own vocabulary holds "<s>" as a piece, which text that spells it would otherwise get.
            spec = orjson.loads(pipeline)
            for piece in (spec["model"]["vocab"][i] for i in self.special_ids if i < len(spec["model"]["vocab"])):
                piece[1] = -1e4
            backend = tokenizers.Tokenizer.from_str(orjson.dumps(spec).decode())
        backend.encode_special_tokens = True
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, Any]]]:
        return Tokenizer, (self._pipeline, self._settings)

    @classmethod
    def load(cls, name_or_folder: StrPath, **hub: Any) -> "Tokenizer":
        """The tokenizer of a backbone's checkpoint, on the hub or in a folder, or one that `save` wrote."""
        folder = Path(name_or_folder)
        if not (folder / _SETTINGS).is_file() or OUR_KEY not in (settings := read_json(folder / _SETTINGS)):
            return cls(*_from_checkpoint(*locate(str(name_or_folder), **hub)))
        with open_text(folder / _PIPELINE) as stream:
            pipeline = stream.read()
        try:
            return cls(pipeline, settings)
        except Exception as error:  # The library raises nothing more specific.
            raise DkplmError(f"{folder}: its tokenizer is damaged ({first_line(error)}). Copy it again.") from None

    def save(self, folder: StrPath) -> None:
        """Writes the two files that `load` and transformers' AutoTokenizer read."""
        with staged(Path(folder, _PIPELINE)) as stage:
            stage.write_text(self._pipeline, encoding="utf-8")
        write_json(Path(folder, _SETTINGS), self._settings)

    def reading_masks(self) -> "Tokenizer":
        """A copy for which a text that spells the mask token means that token. It is not for saving."""
        spec = orjson.loads(self._pipeline)
        for token in spec["added_tokens"]:
            token["special"] &= token["id"] != self.mask_id
        return Tokenizer(orjson.dumps(spec).decode(), self._settings)

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each id's token."""
        return [self._backend.id_to_token(index) or "" for index in range(self.vocab_size)]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides a text's ids."""
        spec = orjson.loads(self._pipeline)
        # Older releases of the library write a merge as "a b", and newer ones as ["a", "b"].
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in spec["model"].pop("merges", [])]
        vocab = spec["model"].pop("vocab")
        scores = np.array([score for _, score in vocab] if isinstance(vocab, list) else [], dtype="<f4")
        rules = [_without_defaults(spec[key]) for key in ("model", "normalizer", "pre_tokenizer")]
        return fingerprint(self.vocabulary, merges, scores, rules, self.special_ids)

    def encoder(self) -> Callable[[Sequence[str]], list[Tokens]]:
        """`encode`, for one thread to call on batch after batch. It grows quicker as it meets more words."""
        backend = self._backend
        encode = WordEncoder(backend) if words_are_independent(backend) else partial(encode_whole, backend)
        return lambda texts: encode([whole_characters(text) for text in texts])

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Each text's tokens, whole, with no special token added."""
        if len(texts) == 1 and len(texts[0]) < SHORT_TEXT:
            return encode_whole(self._backend, [whole_characters(texts[0])])
        return self.encoder()(texts)


def _without_defaults(rule: Any) -> Any:
    """Drops the settings that are off, as new releases of the library add such, and those that only move offsets."""
    if isinstance(rule, list):
        return [_without_defaults(item) for item in rule]
    if not isinstance(rule, dict):
        return rule
    if rule.get("type") == "BertNormalizer" and rule.get("strip_accents") is None:
        rule = {**rule, "strip_accents": rule["lowercase"]}
    return {key: _without_defaults(value) for key, value in rule.items() if value and key != "trim_offsets"}


def _from_checkpoint(name: str, hub: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    from transformers import AutoTokenizer, PreTrainedConfig

    remedy = f"Name a {SUPPORTED} checkpoint, such as FacebookAI/roberta-base, or a folder that holds one."
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise DkplmError(f"{name}: no such folder. {remedy}")
    try:
        config, _ = PreTrainedConfig.get_config_dict(name, **hub)
        if not config:
            raise DkplmError(f"{name}: has no config.json. {remedy}")
        # The earliest BERT checkpoints do not name their type.
        kind = config.get("model_type", "bert")
        if kind not in FAMILIES:
            raise DkplmError(f"{name}: is a model of type {kind!r}. {remedy}")
        loaded = AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, tokenizer_type=None if "model_type" in config else kind, **hub
        )
    except (OSError, ValueError, ImportError) as error:
        raise DkplmError(f"{name}: cannot load this backbone ({first_line(error)}). {remedy}") from None
    if not hasattr(loaded, "backend_tokenizer"):
        raise DkplmError(f"{name}: its {type(loaded).__name__} gives no character offsets. {remedy}")
    # For a folder with no vocabulary, transformers makes a tokenizer of the special tokens alone.
    if len(loaded) <= len(loaded.all_special_ids):
        raise DkplmError(f"{name}: has no vocabulary. Save the backbone's tokenizer into it.")

    with tempfile.TemporaryDirectory() as folder:
        loaded.save_pretrained(folder)
        settings = read_json(Path(folder, _SETTINGS))
    for key in ("is_local", "local_files_only"):
        settings.pop(key, None)
    for key in ("cls_token", "sep_token", "mask_token", "pad_token"):
        if getattr(loaded, key) is None:
            raise DkplmError(f"{name}: its tokenizer has no {key}. {remedy}")
        settings[key] = str(getattr(loaded, key))
    # RoBERTa's positions start after its padding id.
    unused = config.get("pad_token_id", 1) + 1 if FAMILIES[kind] == "roberta" else 0
    settings[OUR_KEY] = {"family": FAMILIES[kind], "max_length": config.get("max_position_embeddings", 512) - unused}
    spec = json.loads(loaded.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    return json.dumps(spec, ensure_ascii=False), settings
