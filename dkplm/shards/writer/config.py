"""The settings of a shard build."""

from dataclasses import KW_ONLY, dataclass

from dkplm.core.errors import DkplmError
from dkplm.graph.subgraph import check_limits
from dkplm.text.readers.plain import DocumentUnit

MIN_LENGTH = 8


@dataclass(frozen=True)
class ShardConfig:
    """`dkplm shards build --help` describes each. `workers` and `max_bad_records` do not change the shards."""

    backbone: str
    _: KW_ONLY
    hops: int = 2
    max_neighbours: int = 20
    max_length: int = 256
    valid_share: float = 0.02
    plain_text: DocumentUnit = "auto"
    link_threshold: float | None = None
    shard_size: float = 8.0
    seed: int = 0
    workers: int | None = None
    max_bad_records: int = 0

    def __post_init__(self) -> None:
        check_limits(self.hops, self.max_neighbours)
        rules = [
            ("max_length", self.max_length >= MIN_LENGTH, f"at least {MIN_LENGTH}"),
            ("valid_share", 0 <= self.valid_share < 1, "a fraction from 0 to below 1, such as 0.02"),
            ("link_threshold", 0 <= (self.link_threshold or 0) <= 1, "a score from 0 to 1"),
            ("shard_size", 0 < self.shard_size <= 10_000, "millions of characters, above 0 and up to 10000"),
            ("seed", self.seed >= 0, "0 or more"),
            ("workers", self.workers is None or self.workers >= 1, "1 or more"),
            ("max_bad_records", self.max_bad_records >= 0, "0 or more"),
        ]
        for name, holds, wanted in rules:
            if not holds:
                raise DkplmError(f"--{name.replace('_', '-')} is {getattr(self, name)}. Give {wanted}.")
