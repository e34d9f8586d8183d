"""What a user can set for extraction. Importing this does not import torch."""

from dataclasses import dataclass

from dkplm.core.errors import DkplmError


@dataclass(frozen=True, kw_only=True)
class ExtractOptions:
    """Which pairs of mentions are classified, and which facts are kept."""

    threshold: float | None = None
    """The lowest probability to keep. By default, 0.5 for a fine-tuned model and 0.2 for a pre-trained one."""
    relations: tuple[str, ...] = ()
    """The relations to look for, by id or by name. By default, all that the model knows."""
    sentence_gap: int | None = None
    """Also pair mentions that are up to this many sentences apart. By default, as in fine-tuning, or else 0."""
    relink: bool = False
    """Ignore the mentions that documents already have, and let the linker find them."""
    ignore_types: bool = False
    """Pair all mentions, and not only those whose entity types were related in the model's training rows."""
    all_pairs: bool = False
    """Also pair mentions that are negated, far apart or in a list of names, as for labels such as "does not treat"."""

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise DkplmError(f"--threshold is {self.threshold}. Give a probability from 0 to 1.")
        if self.sentence_gap is not None and self.sentence_gap < 0:
            raise DkplmError(f"--sentence-gap is {self.sentence_gap}. Give 0 or more.")
        if isinstance(self.relations, str):
            object.__setattr__(self, "relations", (self.relations,))
