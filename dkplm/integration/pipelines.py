"""transformers' pipelines for a DKPLM model. They give what `dkplm predict` gives, in the usual layout of outputs."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from copy import deepcopy
from functools import cached_property
from itertools import tee
from statistics import fmean
from typing import Any, ClassVar

import torch
from transformers import (
    FeatureExtractionPipeline,
    FillMaskPipeline,
    Pipeline,
    TextClassificationPipeline,
    TokenClassificationPipeline,
)

from dkplm.core.errors import DkplmError
from dkplm.data.tables import memory_records
from dkplm.inference.loading import prediction_dtype
from dkplm.inference.predictor import Predictor
from dkplm.integration.processor import DkplmProcessor, as_row, is_one_input
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction

UNNEEDED_OPTIONS = {"batch_size", "num_workers", "padding", "truncation", "max_length", "stride", "tokenize_kwargs"}
"""These are accepted and have no effect. Batches are sized by their tokens, and a long text is read whole."""


class _DkplmPipeline(Pipeline):
    """Streams all the inputs through one call, so that they are linked and batched together."""

    options: ClassVar[set[str]]
    serves: ClassVar[str | None] = None
    """The kind of head that it needs, if any."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # `pipeline` has used this one, and hands it on all the same.
        kwargs.pop("local_files_only", None)
        super().__init__(*args, **kwargs)
        model: Any = self.model
        dtype = prediction_dtype(model.config, "auto", model.device)
        if model.has_auto_dtype and kwargs.get("dtype") == "auto" and dtype != model.dtype:
            # The caller may have loaded the model, and its weights must not be rounded. The graph is not copied.
            shared = {id(one): one for one in (model.resources, model.encoder.vectors)}
            self.model = model = deepcopy(model, shared).to(dtype)
        self.loaded = Predictor(model, model.name_or_path or "The model")
        if self.serves and self.loaded.task.head.pipeline != self.serves:
            raise DkplmError(
                f"{self.loaded.name}: was fine-tuned for {self.loaded.task.options.task}, which is not {self.task}. "
                "Use the pipeline for its task, or `dkplm.load`."
            )

    def check_model_type(self, supported_models: Any) -> None:
        """transformers looks only at its own classes. What matters is the task, which each pipeline checks."""

    def _sanitize_parameters(self, **given: Any) -> Any:
        if unknown := given.keys() - self.options - UNNEEDED_OPTIONS:
            raise DkplmError(
                f"This pipeline has no option {min(unknown)}. It takes: {', '.join(sorted(self.options))}."
            )
        return {}, {}, {name: given[name] for name in given.keys() & self.options}

    def __call__(self, inputs: Any, **given: Any) -> Any:  # type: ignore[override]
        options = self._postprocess_params | self._sanitize_parameters(**given)[2]
        is_one = is_one_input(inputs, options.pop("is_split_into_words", False))
        rows = map(as_row, [inputs] if is_one else inputs)
        outputs = (self.postprocess(output, **options) for output in self._forward(rows))
        if is_one:
            return next(outputs)
        is_lazy = isinstance(inputs, torch.utils.data.Dataset) or not isinstance(inputs, Sized)
        return outputs if is_lazy else list(outputs)

    def _forward(self, inputs: Iterable[dict[str, Any]], **_options: Any) -> Iterator[Any]:  # type: ignore[override]
        rows, again = tee(self.loaded.rows(map(self.loaded.record_of, inputs)))
        return zip(again, self.loaded.predict_rows(rows), strict=True)


class DkplmTextClassificationPipeline(_DkplmPipeline, TextClassificationPipeline):  # type: ignore[misc]
    """Also serves typing and relation models, whose inputs are dicts with `text` and `spans`."""

    options: ClassVar[set[str]] = {"top_k"}
    serves = "text-classification"

    def __call__(self, inputs: Any, **given: Any) -> Any:  # type: ignore[override]
        result = super().__call__(inputs, **given)
        # transformers wraps a single text's result in a list, unless the call itself sets top_k.
        return [result] if isinstance(inputs, str) and "top_k" not in given else result

    def postprocess(self, output: tuple[Row, Prediction], **options: Any) -> Any:  # type: ignore[override]
        _, prediction = output
        scores = prediction["probabilities"] if "probabilities" in prediction else {"score": prediction["score"]}
        ranked = [{"label": label, "score": score} for label, score in Counter(scores).most_common()]
        return ranked[: options["top_k"]] if "top_k" in options else ranked[0]


class DkplmTokenClassificationPipeline(_DkplmPipeline, TokenClassificationPipeline):  # type: ignore[misc]
    """The model tags whole words, so every `aggregation_strategy` but "none" gives the same spans."""

    options: ClassVar[set[str]] = {"aggregation_strategy", "ignore_labels", "is_split_into_words"}
    serves = "token-classification"

    def postprocess(  # type: ignore[override]
        self, output: tuple[Row, Prediction], aggregation_strategy: Any = None, ignore_labels: list[str] | None = None
    ) -> list[dict[str, Any]]:
        row, prediction = output
        ignored = ["O"] if ignore_labels is None else ignore_labels
        columns = zip(prediction["tags"], prediction["probabilities"], prediction["words"], row.spans, strict=True)
        words = [
            {"entity": tag, "score": score, "index": index, "word": word, "start": start, "end": end}
            for index, (tag, score, word, (start, end)) in enumerate(columns, 1)
        ]
        if str(getattr(aggregation_strategy, "value", aggregation_strategy)).lower() == "none":
            return [word for word in words if word["entity"] not in ignored]
        groups, starts = [], [start for start, _ in row.spans]
        for span in prediction["spans"]:
            inside = words[bisect_left(starts, span["start"]) : bisect_left(starts, span["end"])]
            place = {"word": span["text"], "start": span["start"], "end": span["end"], "entity_id": span.get("entity")}
            groups.append({"entity_group": span["type"], "score": fmean(word["score"] for word in inside), **place})
        return [group for group in groups if group["entity_group"] not in ignored]


class DkplmFeatureExtractionPipeline(_DkplmPipeline, FeatureExtractionPipeline):  # type: ignore[misc]
    """Gives [1, tokens, hidden], with one special token at each end, however many windows a text takes."""

    options: ClassVar[set[str]] = {"return_tensors"}

    def _forward(self, inputs: Iterable[dict[str, Any]], **_options: Any) -> Iterator[Any]:  # type: ignore[override]
        return (states for _, states in self.loaded.window_states(memory_records(inputs)))

    def postprocess(self, output: Any, return_tensors: bool = False) -> Any:  # type: ignore[override]
        windows = [torch.from_numpy(tokens) for tokens, _ in output]
        states = torch.cat([windows[0][:1], *(window[1:-1] for window in windows), windows[-1][-1:]])[None]
        return states if return_tensors else states.tolist()


class DkplmFillMaskPipeline(_DkplmPipeline, FillMaskPipeline):  # type: ignore[misc]
    """Predicts a word piece, as for any masked language model. `fill` answers with entities."""

    options: ClassVar[set[str]] = {"top_k", "targets"}

    def __call__(self, inputs: Any, **given: Any) -> Any:  # type: ignore[override]
        result = super().__call__(inputs, **given)
        return result[0] if isinstance(inputs, list) and len(inputs) == 1 else result

    @cached_property
    def reader(self) -> DkplmProcessor:
        loaded = self.loaded
        return DkplmProcessor(loaded.config, loaded.tokenizer, loaded.graph, loaded.name, self.tokenizer)

    @torch.no_grad()
    def _forward(self, inputs: Iterable[dict[str, Any]], **_options: Any) -> Iterator[Any]:  # type: ignore[override]
        for padded in map(self.reader, inputs):
            real = padded["attention_mask"].bool()
            self._ensure_exactly_one_mask_token(ids := padded["input_ids"][real])
            yield {"input_ids": ids[None], "logits": self.model(**padded).logits[real][None].float().cpu()}

    def postprocess(self, output: Any, top_k: int | None = None, targets: Any = None) -> Any:  # type: ignore[override]
        target_ids = None if targets is None else self.get_target_ids(targets)
        return super().postprocess(output, 5 if top_k is None else top_k, target_ids)


SUBCLASSES: dict[type, type] = {
    FillMaskPipeline: DkplmFillMaskPipeline,
    TextClassificationPipeline: DkplmTextClassificationPipeline,
    TokenClassificationPipeline: DkplmTokenClassificationPipeline,
    FeatureExtractionPipeline: DkplmFeatureExtractionPipeline,
}
