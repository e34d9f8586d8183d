"""The pre-training objectives. Each module owns one objective's corruption, labels, head, loss and denominators."""

from collections.abc import Sequence

from dkplm.core.errors import DkplmError, excerpt
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.objectives.ask import Ask
from dkplm.pretraining.objectives.base import Objective
from dkplm.pretraining.objectives.blank import Blank
from dkplm.pretraining.objectives.dea import Dea
from dkplm.pretraining.objectives.mlm import Mlm
from dkplm.pretraining.objectives.nsp import Nsp
from dkplm.pretraining.objectives.pair import Pair
from dkplm.pretraining.objectives.selection import Selection

OBJECTIVES: dict[str, type[Objective]] = {kind.name: kind for kind in (Mlm, Dea, Nsp, Selection, Blank, Pair, Ask)}
"""In the order in which they draw random numbers. Changing it changes what a saved run resumes to."""
PAPER = ("mlm", "dea", "nsp")


def choose_objectives(config: DkplmConfig, asked: Sequence[str] | None) -> None:
    """Sets the config's objectives: those asked for, or else all that suit the model. "paper" names a group.

    `blank` is a default only where `ask` cannot be, and takes its place there, as on shards that hold no questions.
    """
    suitable = [name for name, kind in OBJECTIVES.items() if kind.unmet_need(config) is None]
    names = set()
    usual = [name for name in suitable if name != "blank" or "ask" not in suitable]
    for name in usual if asked is None else " ".join(asked).replace(",", " ").lower().split():
        name = "blank" if name == "ask" and "ask" not in suitable and "blank" in suitable else name
        if name == "paper":
            names |= set(PAPER) & set(suitable)
        elif name not in OBJECTIVES:
            raise DkplmError(f"--objectives names {excerpt(name)}. Choose from {', '.join(OBJECTIVES)} and paper.")
        elif need := OBJECTIVES[name].unmet_need(config):
            raise DkplmError(f"The objective {name} needs {need}. Leave it out of --objectives.")
        else:
            names.add(name)
    if not names:
        raise DkplmError(f"--objectives names none. Choose from {', '.join(OBJECTIVES)} and paper.")
    config.objectives = [name for name in OBJECTIVES if name in names]
    config.question_hops *= "ask" in names
    config.markers = max(OBJECTIVES[name].markers for name in names)
