"""Which part of a table is read: a workbook's sheet, and the rows that meet some conditions."""

import operator
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import cell_text, is_number
from dkplm.data.columns import Columns

_CONDITION = re.compile(r"(.+?)\s*(!=|==|<=|>=|[=<>])(.*)", re.DOTALL)
_ORDERS: dict[str, Callable[..., bool]] = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    sheet: str | None = None
    """The sheet to read of each workbook. One file's own is named as in book.xlsx#train."""
    where: tuple[str, ...] = ()
    """Read only the rows that meet these conditions, such as split=train,dev or qualifier!=NOT or "score>=0.5"."""

    def conditions(self) -> list["Condition"]:
        return list(map(Condition.parse, [self.where] if isinstance(self.where, str) else self.where))


class Condition(NamedTuple):
    column: Any
    """A name or a key. A table that has columns in an order puts their places here."""
    holds: Callable[[Any], bool]
    """Whether a row with this cell is read."""
    cause: str
    """What the rows that fail it are counted under."""

    @classmethod
    def parse(cls, text: str, cause: str | None = None) -> "Condition":
        found = _CONDITION.fullmatch(text.strip())
        if not found or (found[2] in _ORDERS and not is_number(found[3])):
            forms = "COLUMN=VALUE, COLUMN!=VALUE, or COLUMN>=NUMBER with any of <, <=, > and >="
            raise DkplmError(f"--where is {excerpt(text)}. Write it as {forms}.")
        column, sign, value = found.groups()
        values = [value.replace(",", ".")] if sign in _ORDERS else [value, *value.split(",")]
        return cls(column, partial(_meets, sign, set(map(_compared, values))), cause or f"--where {text}")


def _meets(sign: str, values: set[Any], cell: Any) -> bool:
    """A list meets = if one of its items does. A cell that is no number is neither above nor below one."""
    items = set(map(_compared, (cell or [""]) if isinstance(cell, list) else [cell]))
    if sign in _ORDERS:
        return any(isinstance(item, float) and _ORDERS[sign](item, *values) for item in items)
    return items.isdisjoint(values) == (sign == "!=")


def _compared(cell: Any) -> str | float:
    """Letter case and the spelling of a number make no difference. A long number is an id, which a float would blur."""
    text = cell_text(cell).strip().casefold()
    is_plain_number = re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})?(?<=\d)([.,]\d+)?(e[+-]?\d+)?|[+-]?\.\d+", text)
    return float(text.replace(",", ".")) if is_plain_number else text


def verdict_column(columns: Columns) -> int | None:
    """The column in which Prodigy says whether a row is accepted."""
    if (at := columns.column("answer")) is None or columns.matching(["_input_hash", "_task_hash", "_view_id"]):
        return at
    answers = {cell.casefold() for cell in columns.cells(at)} - {""}
    return at if answers and answers <= {"accept", "reject", "ignore"} and columns.width > 2 else None


def refuse_unused(selection: TableOptions, counted: Container[str], files: object) -> None:
    """A condition applies to the tables that have its column. `counted` has the causes in their `left_out`."""
    for condition in selection.conditions():
        if condition.cause not in counted:
            raise DkplmError(f"{files}: no table has a column {excerpt(condition.column)}. Change --where.")
