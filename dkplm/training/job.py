"""What the loop needs to know about the model and the data that it trains on."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.text.tokenizer import Tokenizer
from dkplm.training.engine import Engine


class Job(ABC):
    model: DkplmPreTrainedModel
    tokenizer: Tokenizer
    identity: dict[str, Any]
    """What must stay the same for the run to resume."""
    order: Order
    steps: int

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
    def validate(self, engine: Engine) -> dict[str, float]: ...

    @abstractmethod
    def summarise(self, scores: dict[str, float]) -> str: ...

    def saves_at(self, step: int) -> bool:
        """Whether this step needs a checkpoint, whatever --save-minutes and --save-every say."""
        return False

    def protected_steps(self, validations: list[dict[str, Any]]) -> list[int]:
        """Checkpoints to keep, whatever --keep says."""
        return []
