"""What `AutoProcessor` gives for a DKPLM model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from transformers import AutoTokenizer, BatchEncoding

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.tables import memory_records
from dkplm.model.backbones.loading import loading
from dkplm.saved.files import fetch_model
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window
from dkplm.tasks.featuriser import Featuriser


class DkplmProcessor:
    """Links and tokenises text as `dkplm predict` does, and gives the padded tensors that the model takes."""

    def __init__(self, reader: Featuriser, folder: Path) -> None:
        self.reader, self._folder = reader, folder

    @classmethod
    def from_pretrained(cls, name: StrPath, **options: Any) -> Self:
        with loading(str(name)):
            source = ModelSource.load_trained(str(fetch_model(str(name), **options)))
        graph = source.graph_for_prediction(None)
        return cls(Featuriser(source.config, source.tokenizer, graph, source.name), source.folder)

    @cached_property
    def tokenizer(self) -> Any:
        """The backbone's, for decoding."""
        return AutoTokenizer.from_pretrained(self._folder)

    def save_pretrained(self, folder: StrPath, **_options: Any) -> None:
        """Saves the tokenizer. The graph and its linker are saved with the model."""
        self.reader.tokenizer.save(folder)

    def __call__(
        self,
        text: Any,
        text_pair: Any = None,
        *,
        is_split_into_words: bool = False,
        padding: bool | str = True,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = "pt",
        **fields: Any,
    ) -> BatchEncoding:
        """Makes the inputs for one text or row, or for a list of them.

        Args:
            text: A text, a dict in the task's layout, or a list of these.
            text_pair: The second text of a pair.
            is_split_into_words: Each text is a list of words.
            padding: Sequences are padded to the longest, or with "max_length" to that length.
            truncation: Keep only the first sequence of a long text. By default it becomes as many as it needs.
            max_length: The length for `padding="max_length"`. By default, the most that the model reads.
            return_tensors: "pt", "np", or None for lists.
            fields: More fields of the task's row, such as `spans`, `mentions` or `question`. With a list of texts,
                these and `text_pair` are lists too.

        Returns:
            `input_ids`, `attention_mask`, `token_type_ids` and `entity_ids`, each [sequences, length]. `entity_ids`
            has an entity's row in the graph on the first token of its mention, and -1 elsewhere. The rest are given
            only where they apply. `readout_mask` marks each word's first token, or the tokens that an answer may start
            and end at. `withheld_pairs` [sequences, 2] has the entities whose joining facts a relation model is not
            shown. `numbers` has the scaled numeric columns. `overflow_to_sample_mapping` [sequences] says which text
            each sequence is from, if any text took more than one.
        """
        fields = {name: value for name, value in {"text_pair": text_pair, **fields}.items() if value is not None}
        if is_one_input(text, is_split_into_words):
            text, fields = [text], {name: [value] for name, value in fields.items()}
        texts = list(text)
        if not texts:
            raise DkplmError("The list of texts is empty. Give at least one.")
        for name, values in fields.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(texts):
                raise DkplmError(f"`{name}` must be a list with an entry for each of the {len(texts)} texts.")
        rows = [
            as_row(one) | dict(zip(fields, values, strict=True))
            for one, *values in zip(texts, *fields.values(), strict=True)
        ]
        by_text = self._windows(rows)
        sequences = [
            [one for window in windows for one in window.sequences][: 1 if truncation else None] for windows in by_text
        ]

        longest = max(len(one.tokens) for of_text in sequences for one in of_text)
        if max_length is not None and max_length < longest:
            raise DkplmError(
                f"max_length is {max_length}, and a sequence has {longest} tokens. Leave it out: the model sets it."
            )
        length = (max_length or self.reader.shape.max_length) if padding == "max_length" else longest
        inputs = self._pad([one for of_text in sequences for one in of_text], max(length, longest))
        if len(inputs["input_ids"]) > len(rows):
            inputs["overflow_to_sample_mapping"] = np.repeat(np.arange(len(rows)), list(map(len, sequences)))
        if by_text[0][0].numbers is not None:
            inputs["numbers"] = np.concatenate([windows[0].numbers for windows in by_text])
        return BatchEncoding(
            inputs if return_tensors else {name: array.tolist() for name, array in inputs.items()},
            tensor_type=return_tensors,
        )

    def _windows(self, rows: list[dict[str, Any]]) -> list[list[Window]]:
        """Rows that mark no span for a task that needs one are read as plain text, which suits the encoder alone."""
        reader, records = self.reader, list(memory_records(rows))
        if not reader.config.task or all(map(reader.task.lacks_spans, records)):
            items = list(reader.encode_plain(records))
        else:
            items = reader.encode(list(reader.rows(map(reader.record_of, rows))))
        return [item.windows for item in items]

    def _pad(self, sequences: Sequence[Window], length: int) -> dict[str, np.ndarray]:
        fills = {"input_ids": self.reader.tokenizer.pad_id, "attention_mask": 0, "token_type_ids": 0, "entity_ids": -1}
        inputs = {name: np.full((len(sequences), length), fill) for name, fill in (fills | {"readout_mask": 0}).items()}
        for at, one in enumerate(sequences):
            end = len(one.tokens)
            inputs["input_ids"][at, :end], inputs["attention_mask"][at, :end] = one.tokens, 1
            inputs["token_type_ids"][at, one.second or end : end] = 1
            inputs["entity_ids"][at, one.mention_token] = one.mention_entity
            inputs["readout_mask"][at, one.readouts.ravel()] = 1
        task = self.reader.task if self.reader.config.task else None
        if not (task and task.head.reads_words):
            del inputs["readout_mask"]
        if task and task.relations:
            inputs["withheld_pairs"] = np.array([one.asked or (-1, -1) for one in sequences])
        return inputs


def is_one_input(value: Any, is_split_into_words: bool) -> bool:
    """Whether a caller gave one text or row, and not a collection of them."""
    is_words = is_split_into_words and isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)
    return is_words or isinstance(value, str | Mapping)


def as_row(value: Any) -> dict[str, Any]:
    """The fields of a text, of a list of words, or of a row."""
    return (
        dict(value) if isinstance(value, Mapping) else {"tokens" if isinstance(value, list | tuple) else "text": value}
    )
