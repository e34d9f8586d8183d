"""What a user can set for a run. Importing this does not import torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dkplm.core.errors import DkplmError
from dkplm.core.precision import TrainingPrecision

Knowledge = Literal["attention", "mean", "static", "none"]


@dataclass(kw_only=True)
class TrainingOptions:
    out: Path
    """The folder to write. If it holds this run already, the run resumes."""
    graph: Path | None = None
    """The graph. By default, the one that the shards or --init were made with."""
    deepspeed_config: str = "zero1"
    """A DeepSpeed JSON file, or one of ours: zero1, zero2, zero3, zero3-offload."""

    knowledge: Knowledge | None = None
    """attention is DKPLM, mean weighs facts equally, static is ERNIE, none is the backbone. By default, --init's."""
    scorer: Literal["named", "paper"] | None = None
    """named has a query for each mention, and keys that hold the relations' names. By default, --init's, or named."""
    summary: Literal["relations", "none"] | None = None
    """relations adds each entity's relations to its token, which helps with pairs. By default, --init's, or none."""
    hops: int | None = None
    """The depth of the subgraphs. By default, as in --init or the shards, or else 2."""
    text_layers: int | None = None
    """The layers below the first aggregator. By default, 5 of every 12."""
    dropout: float | None = None
    """By default, the backbone's."""

    steps: int | None = None
    """Optimizer steps in all. Give this or --epochs."""
    epochs: int | None = None
    """Passes over the data: by default 1 in pre-training, and 5 in fine-tuning."""
    batch_size: int | None = None
    """Samples per step, over all ranks. By default, enough to keep the GPUs busy, and 32 on CPUs."""
    micro_batch_size: int | None = None
    """The most samples that a rank takes at once. By default, as many tokens as suit the device's memory."""
    lr: float = 5e-5
    """The peak learning rate of the backbone's weights."""
    new_lr: float | None = None
    """The peak learning rate of the S-GNN, the entity stream and new heads. By default, 10 times --lr, up to 1e-3."""
    warmup: float = 0.1
    """The fraction of the steps in which the learning rate rises. It then falls linearly to zero."""
    weight_decay: float = 0.01
    """AdamW's, for matrices and embeddings."""
    seed: int = 0
    """Decides new weights, order, masks and dropout."""

    precision: TrainingPrecision = "auto"
    """auto follows the DeepSpeed config, then a resumed run, and is otherwise bf16 where the device has it.
    fp8 is bf16 with the layers' matrix products in fp8."""
    kernel: Literal["auto", "triton", "reference"] = "auto"
    """The backend of all our kernels. auto is Triton on a GPU. reference is plain PyTorch, with no flash attention."""
    activation_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory."""
    workers: int | None = None
    """Loader processes for each rank. By default, 2 to 4 with a GPU and none without."""

    save_minutes: float | None = None
    """Minutes between checkpoints. By default 15, unless --save-every is given. The last step is always saved."""
    save_every: int | None = None
    """Steps between checkpoints."""
    keep: int = 2
    """How many checkpoints are kept."""
    log_every: int = 10
    """Steps between lines of metrics.jsonl."""
    max_minutes: float | None = None
    """Save and exit after this long."""
    timeout_minutes: float = 10
    """How long a rank waits for the others before it ends the run."""
    peak_tflops: float | None = None
    """One device's peak speed, for MFU. Common GPUs are known."""

    def __post_init__(self) -> None:
        self.require(("hops", "text_layers", "steps", "epochs", "batch_size", "micro_batch_size"), 1)
        self.require(("save_every", "keep", "log_every"), 1)
        self.require(("lr", "new_lr", "weight_decay", "workers", "max_minutes", "save_minutes"), 0)
        self.require(("seed",), 0, 2**64 - 1)
        self.require(("peak_tflops",), 0.01)
        self.require(("timeout_minutes",), 0.01, 10**8)
        self.require(("dropout", "warmup"), 0, 1)
        if self.steps is not None and self.epochs is not None:
            raise DkplmError("--steps and --epochs both set the run's length. Give one.")

    def require(self, names: tuple[str, ...], least: float, most: float = math.inf) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise DkplmError(f"--{name.replace('_', '-')} is {value}. It must be {bounds}.")

    @property
    def lr_of_new_weights(self) -> float:
        return self.new_lr if self.new_lr is not None else max(self.lr, min(10 * self.lr, 1e-3))

    @property
    def minutes_between_saves(self) -> float | None:
        return 15 if self.save_minutes is None and self.save_every is None else self.save_minutes

    def schedule(self, steps: int) -> dict[str, float]:
        return {
            "number of steps": steps,
            "learning rate": self.lr,
            "learning rate of new weights": self.lr_of_new_weights,
            "warm-up": self.warmup,
        }

    def total_steps(self, steps_per_epoch: int, default_epochs: int) -> int:
        return self.steps or (self.epochs or default_epochs) * steps_per_epoch
