"""The settings of a shard build."""

from dataclasses import KW_ONLY, dataclass

from dkplm.core.errors import DkplmError
from dkplm.graph.subgraph import check_limits
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.text.readers.options import CorpusOptions

MIN_LENGTH, USUAL_LENGTH = 8, 256


@dataclass(frozen=True)
class ShardConfig(CorpusOptions):
    """The settings of a build. All but `workers` and `max_bad_records` affect the shards' content."""

    backbone: str
    """The checkpoint whose tokenizer to use: a folder, or a hub id, which may end in @REVISION."""
    _: KW_ONLY
    hops: int = 2
    """The depth of each subgraph. The shards also serve models of fewer hops."""
    max_neighbours: int = 20
    """Edges kept for each entity, its self edge included. 0 keeps all."""
    max_length: int | None = None
    """Tokens in a sample, special tokens included: by default 256, or what the backbone allows if that is less."""
    valid_share: float = 0.02
    """The share of documents held out for validation."""
    link_threshold: float | None = None
    """Drop mentions that score below this. By default the corpus's own are all kept, and the linker uses its own
    threshold."""
    graph_sentences: int | None = None
    """How many sentences to make from the graph's own facts and names. By default, one a document, or one for each
    1,000 characters if that is more. With no corpus, four a triple, and from 2,000 to 250,000."""
    questions: int | None = None
    """How many questions to spell along the graph's paths. By default, as many as there are graph sentences."""
    question_hops: int = DEFAULT_HOPS
    """The most hops of a question, and so the most that the model will follow."""
    shard_size: float = 8.0
    """Millions of characters of the corpus that go into one shard."""
    seed: int = 0
    """Decides BERT's next-sentence pairs, the graph sentences and the questions."""
    workers: int | None = None
    """Worker processes. The default is one a core."""
    max_bad_records: int = 0
    """Skip up to this many malformed records, and list them in OUT/skipped.jsonl."""

    def __post_init__(self) -> None:
        check_limits(self.hops, self.max_neighbours)
        rules = [
            ("max_length", self.max_length is None or self.max_length >= MIN_LENGTH, f"at least {MIN_LENGTH}"),
            ("valid_share", 0 <= self.valid_share < 1, "a fraction from 0 to below 1, such as 0.02"),
            ("link_threshold", 0 <= (self.link_threshold or 0) <= 1, "a score from 0 to 1"),
            ("shard_size", 0 < self.shard_size <= 10_000, "millions of characters, above 0 and up to 10000"),
            ("graph_sentences", (self.graph_sentences or 0) >= 0, "0 or more"),
            ("questions", (self.questions or 0) >= 0, "0 or more"),
            ("question_hops", 1 <= self.question_hops <= 6, "from 1 to 6"),
            ("seed", self.seed >= 0, "0 or more"),
            ("workers", self.workers is None or self.workers >= 1, "1 or more"),
            ("max_bad_records", self.max_bad_records >= 0, "0 or more"),
        ]
        for name, holds, wanted in rules:
            if not holds:
                raise DkplmError(f"--{name.replace('_', '-')} is {getattr(self, name)}. Give {wanted}.")

    def questions_for(self, documents: int, characters: int, triples: int) -> int:
        wanted = self.sentences_for(documents, characters, triples) if self.questions is None else self.questions
        return wanted if triples else 0

    def sentences_for(self, documents: int, characters: int, triples: int) -> int:
        """How many graph sentences go with a corpus of that size."""
        if self.graph_sentences is not None:
            return self.graph_sentences
        if not documents:
            return min(max(4 * triples, 2_000), 250_000)
        return min(max(documents, characters // 1_000), max(4 * triples, 2_000))
