"""What the loop trains: a model that the run's options have shaped, and its data."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order
from dkplm.core.errors import DkplmError
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.storage.run_folder import RunFolder
from dkplm.storage.source import ModelSource
from dkplm.text.tokenizer import Tokenizer
from dkplm.training.options import TrainingOptions

if TYPE_CHECKING:
    # `dkplm.prepare` shapes a model with this module, and needs no DeepSpeed.
    from dkplm.training.engine import Engine


class Job(ABC):
    model: DkplmPreTrainedModel
    tokenizer: Tokenizer
    identity: dict[str, Any]
    """What must stay the same for the run to resume."""
    order: Order
    steps: int
    main_score: str | None = None
    """If set, every validated step is saved, and the one that is best by this score is kept, whatever --keep says."""

    def __init__(self, options: TrainingOptions) -> None:
        self.options, self.run = options, RunFolder(options.out)
        self.run.refuse_foreign()

    @abstractmethod
    def micro_batches(self, plan: BatchPlan, step: int) -> list[MicroBatch]:
        """This rank's share of the step, as `plan` cuts it."""

    @abstractmethod
    def idle_batch(self, step: int) -> MicroBatch:
        """One that counts for nothing, with which a rank keeps in step with those that have more."""

    @abstractmethod
    def sums(self, output: Any, micro: MicroBatch) -> dict[str, Tensor]:
        """The numerators that go with `micro.counts`."""

    @abstractmethod
    def validates_at(self, step: int) -> bool: ...

    @abstractmethod
    def validate(self, engine: "Engine") -> dict[str, float]: ...

    @abstractmethod
    def summarise(self, scores: dict[str, float]) -> str: ...


def configure(source: ModelSource, options: TrainingOptions, **changes: Any) -> DkplmConfig:
    """The source's config, changed by `changes` and then by whatever the user set."""
    config = copy.deepcopy(source.config)
    asked = {
        name: getattr(options, name) for name in ("knowledge", "scorer", "summary", "hops", "text_layers", "kernel")
    }
    asked |= dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), options.dropout)
    config.update(changes | {name: value for name, value in asked.items() if value is not None})
    if options.summary == "relations" and not config.subgraph_hops:
        raise DkplmError(f"--summary relations needs --knowledge attention or mean, not {config.knowledge}.")
    if config.knowledge != "none" and config.text_layers >= config.num_hidden_layers:
        raise DkplmError(
            f"{source.name}: has {config.num_hidden_layers} layers, so {config.text_layers} text layers leave "
            "none to be an aggregator. Lower --text-layers, or use a deeper backbone."
        )
    return config


def run_identity(name: str, model: DkplmPreTrainedModel, options: TrainingOptions) -> dict[str, Any]:
    """What every kind of run must keep when it resumes."""
    config, vectors = model.config, model.resources and model.resources.vectors
    return {
        "--backbone or --init": name,
        "model shape": f"knowledge {config.knowledge}, {config.hops} hops, {config.text_layers} text layers",
        # Runs of format version 1 have the paper's scorer, and do not name it.
        "--scorer": "named" if config.has_named_scorer else None,
        "--summary": "relations" if config.has_summaries else None,
        "set of vectors": vectors and vectors.fingerprint,
        "--batch-size": options.batch_size,
        "--seed": options.seed,
    }
