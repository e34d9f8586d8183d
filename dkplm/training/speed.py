"""Tokens a second, time spent waiting for data, and model FLOPs utilisation (MFU)."""

import time
from dataclasses import dataclass, field

import torch

from dkplm.model.config import DkplmConfig

DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((tflops for model, tflops in DENSE_BF16_TFLOPS.items() if model in name), None)


def model_flops(config: DkplmConfig, counts: dict[str, float]) -> float:
    """Forward and backward, for the backbone's matrix products alone. Knowledge counts as overhead."""
    hidden, layers = config.hidden_size, config.num_hidden_layers
    dense = 6 * counts["tokens"] * layers * (4 * hidden**2 + 2 * hidden * config.intermediate_size)
    attention = 12 * counts["token_pairs"] * layers * hidden
    return dense + attention + 6 * counts.get("mlm_loss", 0) * hidden * (hidden + config.vocab_size)


@dataclass
class Meter:
    """Totals over the steps since the last line of the log. Saving and validation are left out."""

    config: DkplmConfig
    peak_flops: float | None
    """Of all the ranks together."""
    seconds: float = 0.0
    waited: float = 0.0
    tokens: float = 0.0
    flops: float = 0.0
    _started: float = field(default=0.0, init=False)

    def start_step(self) -> None:
        self._started = time.perf_counter()

    def data_arrived(self) -> None:
        self.waited += time.perf_counter() - self._started

    def end_step(self, counts: dict[str, float]) -> None:
        self.seconds += time.perf_counter() - self._started
        self.tokens += counts["tokens"]
        self.flops += model_flops(self.config, counts)

    def take(self) -> dict[str, float]:
        figures = {"tokens_per_second": self.tokens / self.seconds, "data_wait": self.waited / self.seconds}
        if self.peak_flops:
            figures["mfu"] = self.flops / self.seconds / self.peak_flops
        self.seconds = self.waited = self.tokens = self.flops = 0.0
        return figures
