"""A model's weights together with its tokenizer, graph and linker."""

from collections import Counter

import numpy as np
import torch

from dkplm.core.errors import DkplmError
from dkplm.core.precision import Precision, choose_dtype
from dkplm.graph.store import Graph
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.pretraining import DkplmForPreTraining
from dkplm.storage.source import ModelSource
from dkplm.tasks.examples import Example, encode
from dkplm.tasks.features.collator import Collator
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.readers.records import Record
from dkplm.tasks.rows import Row
from dkplm.tasks.task_model import TaskModel
from dkplm.text.document import Document


class LoadedModel:
    """A pre-trained or fine-tuned model in evaluation mode, with all that turns text into its inputs."""

    def __init__(self, source: ModelSource, graph: Graph | None, device: torch.device, precision: Precision) -> None:
        self.name, self.config, self.tokenizer, self.graph = source.name, source.config, source.tokenizer, graph
        self.config.kernel = "auto"
        self.folder = source.folder
        self._task_model = TaskModel.build(source, self.config, graph) if self.config.task else None
        self.model: DkplmPreTrainedModel = (
            self._task_model.model if self._task_model else source.build_with(DkplmForPreTraining, self.config, graph)
        )
        if precision == "auto" and self.config.precision == "fp32":
            # Weights that were trained and scored in fp32 keep giving those results.
            precision = "fp32"
        self.model.to(device, choose_dtype(precision, device)).eval()
        self.encoder = self.model.encoder
        self.collator = Collator(self.config, graph)
        self._linker = RowLinker(graph, threshold=-np.inf, marks_spans=True) if graph else None

    @property
    def task_model(self) -> TaskModel:
        if self._task_model is None:
            raise DkplmError(f"{self.name}: is not fine-tuned, so it has nothing to predict. Run `dkplm finetune`.")
        return self._task_model

    def read(self, record: Record) -> Example:
        """A text with no task, and no window yet. Without `mentions` it is linked, and `spans` are looked up too."""
        text = record.text("text")
        spans = record.spans(text, None) if record.find("spans") else ()
        row = Row(place=record.place, texts=(Document(text, record.mentions(text)),), spans=spans)
        return Example(row, encode([row], self.tokenizer, self._linker, Counter())[0], [])
