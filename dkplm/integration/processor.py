"""What `AutoProcessor` gives for a DKPLM model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from transformers import AutoTokenizer, BatchEncoding

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.hub import take_hub_options
from dkplm.data.tables import memory_records
from dkplm.graph.store import Graph
from dkplm.saved.settings import Settings
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window
from dkplm.tasks.featuriser import Featuriser
from dkplm.text.tokenizer import Tokenizer


class DkplmProcessor:
    """Links and tokenises text as `dkplm predict` does, and gives the padded tensors that the model takes."""

    def __init__(self, config: Settings, own: Tokenizer, graph: Graph | None, name: str, tokenizer: Any) -> None:
        """`tokenizer` is transformers' form of `own`. Collators and decoding find its attributes on the processor."""
        self.reader = Featuriser(config, own if config.task else own.reading_masks(), graph, name)
        self.tokenizer = tokenizer

    @classmethod
    def from_pretrained(cls, name: StrPath, **options: Any) -> Self:
        source = ModelSource.load_trained(str(name), **take_hub_options(options))
        tokenizer = AutoTokenizer.from_pretrained(source.folder, **options)
        return cls(source.config, source.tokenizer, source.graph_for_prediction(None), source.name, tokenizer)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "tokenizer":
            raise AttributeError(name)
        return getattr(self.tokenizer, name)

    def __len__(self) -> int:
        return len(self.tokenizer)

    @property
    def padding_side(self) -> str:
        return self.tokenizer.padding_side

    @padding_side.setter
    def padding_side(self, side: str) -> None:
        self.tokenizer.padding_side = side

    def save_pretrained(self, folder: StrPath, **options: Any) -> None:
        """Saves the tokenizer. The graph and its linker are saved with the model."""
        self.tokenizer.save_pretrained(folder, **options)

    def __call__(
        self,
        text: Any,
        text_pair: Any = None,
        *,
        is_split_into_words: bool = False,
        padding: bool | str = True,
        truncation: bool = False,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_special_tokens_mask: bool = False,
        return_tensors: str | None = "pt",
        **fields: Any,
    ) -> BatchEncoding:
        """Makes the inputs for one text or row, or for a list of them.

        Args:
            text: A text, a dict in the task's layout, or a list of these.
            text_pair: The second text of a pair.
            is_split_into_words: Each text is a list of words.
            padding: Sequences are padded to the longest, or with "max_length" to that length. Tensors always are.
            truncation: Keep only the first sequence of a long text. By default it becomes as many as it needs.
            max_length: The length for `padding="max_length"`. By default, the most that the model reads.
            pad_to_multiple_of: As for a tokenizer.
            padding_side: As for a tokenizer.
            return_special_tokens_mask: As for a tokenizer.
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
        if unknown := (fields.keys() - {"text_pair"}) & signature(self.tokenizer.__call__).parameters.keys():
            raise DkplmError(f"The processor has no option {min(unknown)}. Its `tokenizer` has, but finds no entities.")
        if is_one_input(text, is_split_into_words):
            text, fields = [text], {name: [value] for name, value in fields.items()}
        if not (rows := [as_row(one) for one in text]):
            raise DkplmError("The list of texts is empty. Give at least one.")
        for name, values in fields.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(rows):
                raise DkplmError(f"`{name}` must be a list with an entry for each of the {len(rows)} texts.")
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        by_text, most = self._windows(rows), 1 if truncation else None
        sequences = [[one for window in windows for one in window.sequences][:most] for windows in by_text]
        longest = max(len(one.tokens) for of_text in sequences for one in of_text)
        if max_length is not None and max_length < longest:
            raise DkplmError(
                f"max_length is {max_length}, and a sequence has {longest} tokens. Leave it out: the model sets it."
            )
        inputs: dict[str, Any] = self._inputs([one for of_text in sequences for one in of_text])
        if len(inputs["input_ids"]) > len(rows):
            inputs["overflow_to_sample_mapping"] = np.repeat(np.arange(len(rows)), list(map(len, sequences))).tolist()
        if return_special_tokens_mask:
            special = partial(self.tokenizer.get_special_tokens_mask, already_has_special_tokens=True)
            inputs["special_tokens_mask"] = list(map(special, inputs["input_ids"]))
        length = max(max_length or self.reader.shape.max_length, longest) if padding == "max_length" else None
        inputs = self.tokenizer.pad(
            inputs,
            padding=True if return_tensors and padding in (False, "do_not_pad") else padding,
            max_length=length,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            return_attention_mask=True,
        )
        if by_text[0][0].numbers is not None:
            numbers = np.concatenate([windows[0].numbers for windows in by_text])
            inputs["numbers"] = numbers if return_tensors else numbers.tolist()
        return BatchEncoding(dict(inputs), tensor_type=return_tensors)

    def _windows(self, rows: list[dict[str, Any]]) -> list[list[Window]]:
        """Rows that mark no span for a task that needs one are read as plain text, which suits the encoder alone."""
        reader, records = self.reader, list(memory_records(rows))
        if not reader.config.task or all(map(reader.task.lacks_spans, records)):
            items = list(reader.encode_plain(records))
        else:
            items = reader.encode(list(reader.rows(map(reader.record_of, rows))))
        return [item.windows for item in items]

    def _inputs(self, sequences: Sequence[Window]) -> dict[str, list[Any]]:
        """Not yet padded."""
        inputs, task = defaultdict(list), self.reader.task if self.reader.config.task else None
        for one in sequences:
            places, entities = np.arange(len(one.tokens)), np.full(len(one.tokens), -1)
            entities[one.mention_token] = one.mention_entity
            # The linker may take the mask's spelling for a name.
            entities[one.tokens == self.reader.tokenizer.mask_id] = -1
            arrays = {"input_ids": one.tokens, "token_type_ids": places >= (one.second or len(places))}
            arrays["entity_ids"] = entities
            if task and task.head.reads_words:
                arrays["readout_mask"] = np.isin(places, one.readouts)
            if task and task.relations:
                arrays["withheld_pairs"] = np.array(one.asked or (-1, -1))
            for name, array in arrays.items():
                inputs[name].append(array.astype(int).tolist())
        return dict(inputs)


def is_one_input(value: Any, is_split_into_words: bool) -> bool:
    """Whether a caller gave one text or row, and not a collection of them."""
    is_words = is_split_into_words and isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)
    return is_words or isinstance(value, str | Mapping)


def as_row(value: Any) -> dict[str, Any]:
    """The fields of a text, of a list of words, or of a row."""
    key = "tokens" if isinstance(value, list | tuple) else "text"
    return dict(value) if isinstance(value, Mapping) else {key: value}
