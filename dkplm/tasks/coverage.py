"""Counts of what happened to a file's rows: how many were left out or cut, and how much of them the graph knows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dkplm.core.errors import excerpt
from dkplm.tasks.features.windows import EncodedRow
from dkplm.text.spacing import split_words


@dataclass
class Coverage:
    counts: Counter[str] = field(default_factory=Counter)
    unknown_labels: Counter[str] = field(default_factory=Counter)
    """How many rows have each label that training never saw."""
    first: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The file and the place of the first row behind some of the counts. For "unknown", the id and the place."""
    read_as: str | None = None
    """How the file was read, in words."""

    def count(self, items: Sequence[EncodedRow], *, has_graph: bool) -> None:
        self.counts.update(rows=len(items), cut=sum(item.is_cut for item in items))
        if lacking := next((item for item in items if item.unknown), None):
            self.first.setdefault("unknown", (excerpt(lacking.unknown[0]), lacking.row.place[1]))
        if has_graph:
            marked = [entity for item in items for entity in item.windows[0].marked]
            self.counts.update(
                linked=sum(any(len(s.mention_token) for w in item.windows for s in w.sequences) for item in items),
                links=sum(len(text.links) for item in items for text in item.texts),
                words=sum(len(split_words(text.text)) for item in items for text in item.row.texts),
                spans=len(marked),
                spans_in_graph=sum(entity >= 0 for entity in marked),
            )

    def add(self, later: "Coverage") -> None:
        self.counts.update(later.counts)
        self.unknown_labels.update(later.unknown_labels)
        self.first = later.first | self.first

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Takes what `vars` gave."""
        return cls(Counter(stored["counts"]), Counter(stored["unknown_labels"]), stored["first"], stored["read_as"])

    def report(self) -> dict[str, Any]:
        """What metrics.json and `evaluate` give under "data"."""
        counts = self.counts
        report: dict[str, Any] = {"rows": counts["rows"], "rows_cut_to_fit": counts["cut"]}
        if counts["unlabelled"]:
            report["rows_unlabelled"] = counts["unlabelled"]
        if self.unknown_labels:
            report["labels_not_in_train"] = dict(self.unknown_labels.most_common())
        if "linked" in counts:
            report |= {
                "share_of_rows_linked": counts["linked"] / counts["rows"],
                "links_per_1000_words": 1000 * counts["links"] / max(counts["words"], 1),
                "mentions": counts["given"] + counts["from_linker"],
                "mentions_from_linker": counts["from_linker"],
                "links_below_threshold": counts["below_threshold"],
            }
        # The linker only finds entities of the graph, so this share is about the links that the rows gave.
        if counts["given"]:
            report["share_of_mentions_in_graph"] = counts["given_in_graph"] / counts["given"]
        if counts["spans"]:
            report["share_of_spans_in_graph"] = counts["spans_in_graph"] / counts["spans"]
        for kind, name in (("answered", "rows_answered_by_graph"), ("taught", "rows_answered_in_pretraining")):
            if kind in counts:
                report[name] = counts[kind]
        return report | {"read_as": self.read_as}

    def summary(self) -> str:
        """The report in a line."""
        report, counts = self.report(), self.counts
        sentences = [f"{counts['rows']:,} rows, {counts['cut']:,} of them cut to fit"]
        if counts["unlabelled"]:
            sentences.append(f"{counts['unlabelled']:,} more are marked as having no label, and are left out")
        if self.unknown_labels:
            names = excerpt(report["labels_not_in_train"], 120)
            sentences.append(f"Labels that the model cannot give count as wrong: {names}")
        if "linked" in counts:
            share, density = report["share_of_rows_linked"], report["links_per_1000_words"]
            sentences.append(f"{share:.1%} of the rows have a link, with {density:.1f} links per 1,000 words")
        if counts["given"]:
            sentences.append(f"The graph has {counts['given_in_graph']:,} of the {counts['given']:,} given links")
        if "unknown" in self.first:
            sentences.append("The first id that it lacks is {}, at {}".format(*self.first["unknown"]))
        if counts["answered"]:
            sentences.append(f"It has an edge between the head and the tail of {counts['answered']:,} rows")
        return ". ".join(sentences)
