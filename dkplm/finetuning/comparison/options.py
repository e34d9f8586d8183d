"""What a user can set for a comparison. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.finetuning.options import FinetuneOptions


@dataclass(kw_only=True)
class CompareOptions(FinetuneOptions):
    """Fine-tune with the graph, without it, and with shuffled entities. Running the same command again resumes."""

    seeds: int = 5
    """How many seeds each of the three is trained with, counting up from --seed. Raise it later to add runs."""
    html: Path | None = None
    """Also write the results and the loss curves to this page."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(("seeds",), 2)
        if self.dev is None and self.test is None:
            raise DkplmError("There are no rows to score the models on. Give --dev, --test or both.")
        if self.knowledge == "none" or self.shuffle_entities:
            flag = "--shuffle-entities" if self.shuffle_entities else "--knowledge none"
            raise DkplmError(f"{flag} is one of the controls that a comparison trains by itself. Leave it out.")
