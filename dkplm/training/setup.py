"""How a run's options shape the model that it starts from, and what must not change when it resumes."""

import copy
from typing import Any

from dkplm.core.errors import DkplmError
from dkplm.graph.vectors import Vectors
from dkplm.model.config import DkplmConfig
from dkplm.storage.source import ModelSource
from dkplm.training.options import TrainingOptions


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


def run_identity(name: str, config: DkplmConfig, vectors: Vectors | None, options: TrainingOptions) -> dict[str, Any]:
    """What every kind of run must keep when it resumes."""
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
