"""A model's weights together with its tokenizer, graph and linker."""

import logging

import torch

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.precision import Precision, choose_dtype
from dkplm.inference.reader import TextReader
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.folder import GRAPH_FOLDER, Resources
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.storage.graph_choice import graph_for_prediction
from dkplm.storage.graph_link import adopt_vectors
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.collator import Collator
from dkplm.tasks.registry import make_task
from dkplm.tasks.task_model import TaskModel
from dkplm.training.self_check import REMEDY, check_device

logger = logging.getLogger(__name__)


def build_trained(source: ModelSource, graph: StrPath | None) -> DkplmPreTrainedModel:
    """The source's model with its own head, on the CPU in fp32. `graph` is one that the user named."""
    config, opened = source.config, graph_for_prediction(source, graph)
    config.kernel = "auto"
    if config.graph and opened and opened.path != (source.folder / GRAPH_FOLDER).resolve():
        # If the model is saved, it takes this graph as it is now.
        config.graph["linking"] = None
    return source.build_with(make_task(**config.task).head() if config.task else DkplmForPreTraining, config, opened)


def prediction_dtype(config: DkplmConfig, precision: Precision, device: torch.device) -> torch.dtype:
    """Under `auto`, weights that were trained and scored in fp32 keep giving those results."""
    return choose_dtype("fp32" if precision == "auto" and config.precision == "fp32" else precision, device)


def choose_kernels(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    """Runs training's start-up check. Where the fast paths fail it, prediction uses PyTorch's plain operators."""
    try:
        check_device(config, device, dtype)
    except DkplmError as error:
        logger.warning("%s Predicting with PyTorch's plain operators.", str(error).removesuffix(REMEDY).strip())
        config.kernel = "reference"


def resources_of(model: DkplmPreTrainedModel) -> Resources:
    """For a model of format version 1, `from_pretrained` gives only the vectors, so the rest is looked up here."""
    if model.resources is None:
        if not model.name_or_path:
            raise DkplmError("The model has no tokenizer and no graph. Load it with `from_pretrained`.")
        source = ModelSource.load_trained(model.name_or_path)
        graph = graph_for_prediction(source, None)
        model.attach(source.tokenizer, graph, adopt_vectors(source.config, graph, source.name) if graph else None)
    assert model.resources is not None
    return model.resources


class LoadedModel(TextReader):
    """A pre-trained or fine-tuned model, with all that turns text into its inputs. Messages call it `name`."""

    def __init__(self, model: DkplmPreTrainedModel, name: str) -> None:
        resources = resources_of(model)
        super().__init__(model.config, resources.tokenizer, resources.graph)
        if model.device.type == "cuda":
            choose_kernels(model.config, model.device, model.dtype)
        self.name, self.model, self.encoder = name, model, model.encoder
        self.collator = Collator(self.config, self.graph)
        self._task_model = TaskModel(model) if self.config.task else None

    @property
    def task_model(self) -> TaskModel:
        if self._task_model is None:
            raise DkplmError(f"{self.name}: is not fine-tuned, so it has nothing to predict. Run `dkplm finetune`.")
        return self._task_model
