"""Leaves out the rows of a table that it marks as untrue or withdrawn."""

import re
from collections.abc import Collection
from itertools import chain

from dkplm.core.errors import excerpt
from dkplm.data.cells import ERROR_TEXTS, cell_text
from dkplm.data.columns import Cells, cell_at
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.data.selection import Condition
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import NEGATED, Facts
from dkplm.graph.readers.headers import plain_key

_TRUE, _FALSE = r"true|t|yes|y|1(\.0)?", r"false|f|no|n|0(\.0)?|-1(\.0)?"
_NOT = r"(.*\||\W*)NOT(\|.*|\W*)"
_NOT_THERE = "applicable|available|specified|stated|given|known|reported|recorded|assessed|determined|set|only"
_MARKS = [
    (NEGATED, r"(is)?(negated|negation|not|false|excluded|absent)", rf"{_TRUE}|x|not|negated"),
    (NEGATED, r"qualifiers?|(predicate)?modifier", rf"{_NOT}|negated|not[\s_](?!{_NOT_THERE}).*"),
    (NEGATED, "polarity", "negated"),
    ("rejected", "answer", "reject|ignore"),
    (NEGATED, "assertion|association", "absent|negated|not associated|false|refuted|rejected"),
    # HPO's term for "excluded", and none of the patients.
    (NEGATED, "frequency", r"HP:0040285|0/\d+|0(\.0+)? ?%"),
    ("deprecated", "rank", "deprecated"),
    ("obsolete", "(is)?(obsolete|deprecated)", _TRUE),
    ("literals", "node2;?wikidatatype", "external-id|commonsMedia"),
]
"""The cause to count, the header, and the cells that mark a row."""
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?", re.IGNORECASE)
_VERDICTS = "label|(is)?(true|valid|correct|positive|active)|truth"


def _mark(column: str, cells: str, cause: str) -> Condition:
    return Condition(column, lambda cell: not re.fullmatch(cells, cell_text(cell).strip()), cause)


def without_untrue(table: Table, facts: Facts, options: ReadOptions, ends: Collection[int], ids: list[int]) -> Table:
    """`ends` are the columns of heads and tails, which hold no marks. A row with no tail can only be obsolete.

    A row with a spreadsheet's error among its `ids` is left out too. Text is searched if its first rows have one.
    """
    others = [at for at in range(table.width) if at not in ends]
    marks = []
    if table.header:
        names = [table.header[at] for at in others]
        # JSON rows leave the key out where it would be false.
        names += ["negated"] * (table.format in ("jsonl", "list") and "negated" not in table.header)
        marks = [
            _mark(name, f"(?i){cells}", cause)
            for name in names
            for cause, header, cells in _MARKS
            if re.fullmatch(header, plain_key(name).rstrip("?")) and (len(ends) > 1 or cause == "obsolete")
        ]
        _refuse_verdicts(table, options, others * (len(ends) > 1))
    if options.bars == "lists" or (not table.header and table.width > 3):
        marks += [_mark(table.name(at), _NOT, NEGATED) for at in others]
    marked = table.where(*marks)
    facts.skipped.update({cause: count for cause, count in marked.left_out.items() if cause not in table.left_out})
    if marked.sheet or not ERROR_TEXTS.isdisjoint(chain(*marked.sample)):
        marked = marked.without_errors(ids)
        facts.skipped["error cells"] += marked.left_out.get("an error cell", 0)
    return marked


def _conditions_on(table: Table, options: ReadOptions, at: int) -> list[Condition]:
    return [condition for condition in options.conditions() if at in table.meant_by(condition.column)]


def _refuse_verdicts(table: Table, options: ReadOptions, others: list[int]) -> None:
    """A column of 1 and 0 may tell facts from made-up rows, or be a class."""
    for at in others:
        key, cells, name = plain_key((table.header or [])[at]), table.cells(at), table.name(at)
        is_binary = all(re.fullmatch(f"{_TRUE}|{_FALSE}", cell, re.IGNORECASE) for cell in cells)
        if is_binary and re.fullmatch(_VERDICTS, key) and not _conditions_on(table, options, at):
            seen = {cell_at(row, at).lower() for _, row in table.rows()}
            if false := ",".join(sorted(cell for cell in seen if re.fullmatch(_FALSE, cell))):
                readings = {
                    f"--where '{name}!={false}'": "a fact only if it is not so marked",
                    f"--where '{name}!='": "a fact, as it does every row",
                }
                raise AmbiguousFileError(table.path, f"{false} under {name} could mark a row as untrue", readings)


def refuse_total(table: Table, options: ReadOptions, at: int, row: Cells) -> None:
    """A row with the id "Total", and only figures beside it, may be a sheet's sum or a company."""
    number, cells = row
    # A condition that only leaves out other ids says nothing of this one.
    if _TOTAL.fullmatch(cells[at]) and all(one.holds("") for one in _conditions_on(table, options, at)):
        rest, name = "".join(cells[:at] + cells[at + 1 :]), table.name(at)
        if re.search(r"\d", rest) and not any(map(str.isalpha, rest)):
            remedy = f"Leave it out with --where '{name}!={cells[at]}', or keep it with --where '{name}!='."
            raise table.error(number, f"{excerpt(cells)} could be an entity, or a sum of other rows. {remedy}")
