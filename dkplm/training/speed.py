"""Tokens a second, time spent waiting for data, and model FLOPs utilisation (MFU)."""

import time
from dataclasses import dataclass

import torch

from dkplm.model.config import DkplmConfig

DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((tflops for model, tflops in DENSE_BF16_TFLOPS.items() if model in name), None)


def model_flops(config: DkplmConfig, counts: dict[str, float]) -> float:
    """Forward and backward, for the backbone's matrix products alone. Knowledge counts as overhead."""
    hidden, layers = config.hidden_size, config.num_hidden_layers
    tokens, kept, masked = counts["tokens"], counts["kept_tokens"], counts.get("mlm_loss", 0)
    total = 0.0
    after_attention = hidden**2 + (3 if config.gated else 2) * hidden * config.intermediate_size
    for index, reach in enumerate(config.attention_windows or [None] * layers):
        drops = index >= config.first_dropping_layer
        queries, pairs = (kept, counts["kept_pairs"]) if drops else (tokens, counts["token_pairs"])
        # After its attention, the last layer runs only on the tokens that a head reads.
        outputs = masked if index == layers - 1 else queries
        total += 6 * ((2 * tokens + queries) * hidden**2 + outputs * after_attention)
        total += 12 * hidden * (pairs if reach is None else min(pairs, queries * (2 * reach + 1)))
    return total + 6 * masked * hidden * (hidden + config.vocab_size)


class StepTimer:
    """Times one step from its creation. On a GPU it reads the device's clock, since the host runs ahead."""

    clock = staticmethod(time.perf_counter)

    def __init__(self, device: torch.device) -> None:
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)] if device.type == "cuda" else None
        self._start = self._end = self.clock()
        self.data_wait = 0.0
        if self._events:
            self._events[0].record()

    def data_arrived(self) -> None:
        self.data_wait = self.clock() - self._start

    def stop(self) -> None:
        self._end = self.clock()
        if self._events:
            self._events[1].record()

    def seconds(self) -> float:
        if not self._events:
            return self._end - self._start
        self._events[1].synchronize()
        return self._events[0].elapsed_time(self._events[1]) / 1e3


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

    def add(self, timer: StepTimer, counts: dict[str, float]) -> None:
        seconds = timer.seconds()
        self.seconds += seconds
        self.waited += min(timer.data_wait, seconds)
        self.tokens += counts["tokens"]
        self.flops += model_flops(self.config, counts)

    def take(self) -> dict[str, float]:
        figures = {"tokens_per_second": self.tokens / self.seconds, "data_wait": self.waited / self.seconds}
        if self.peak_flops:
            figures["mfu"] = self.flops / self.seconds / self.peak_flops
        self.seconds = self.waited = self.tokens = self.flops = 0.0
        return figures
