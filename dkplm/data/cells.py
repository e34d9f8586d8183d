"""Between a cell's text and its value, for the formats that have only one of the two."""

import ast
import datetime
import json
import re
from contextlib import suppress
from typing import Any

from dkplm.data.limits import is_too_deep

_STRING = r"""'(?>[^'\\]|\\.)*+'|"(?>[^"\\]|\\.)*+\""""
_STRING_LIST = re.compile(rf"\[(?>\s*(?:{_STRING})\s*,?)++\s*\]")

ERROR_TEXTS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!", "#NV"}
    | {"#BEZUG!", "#WERT!", "#ZAHL!", "#VALEUR!", "#NOM?", "#N/D", "#N/B", "#¡REF!", "#¡VALOR!", "#VALOR!", "#RIF!"}
)
"""What a spreadsheet writes into a text file for a formula that failed, in English and in other common languages."""


class ErrorCell(str):
    """A workbook's cell that shows an error. It is empty, as it has no value."""


def cell_text(value: object) -> str:
    """A typed cell as delimited text would spell it. Lists and objects become JSON."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=cell_text)
    return str(value)


def structured(cell: Any) -> Any:
    """A list or an object that a cell spells as JSON, Python or NumPy prints it. Other text is trimmed, or None."""
    if isinstance(cell, str) and (cell := cell.strip()).startswith(("[", "{")) and not is_too_deep(cell):
        with suppress(ValueError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join such neighbouring strings into one.
            if _STRING_LIST.fullmatch(cell):
                return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
            return ast.literal_eval(_WithoutNumPy().visit(ast.parse(cell, mode="eval")))
    return None if cell == "" else cell


class _WithoutNumPy(ast.NodeTransformer):
    """Inside a list or an object, NumPy's values are printed as array([1], dtype=int32) or np.int64(1)."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self.visit(node.args[0]) if node.args and ast.unparse(node.func).startswith(("array", "np.")) else node


def split_list(cell: str, marks: str = "|") -> list[str]:
    """The items of a cell, split at the first of these marks that it holds."""
    for mark in marks:
        if mark in cell:
            return [item for item in map(str.strip, cell.split(mark)) if item]
    return [cell] if cell else []


def items_in(cell: Any, marks: str = "|") -> list[str]:
    """As `split_list`, for a column that is known to hold lists. JSON, Parquet and pandas put those in brackets."""
    text = cell.strip() if isinstance(cell, str) else cell_text(cell)
    if "[" in text and isinstance(items := structured(text), list):
        return [name for item in items if (name := cell_text(item).strip())]
    return split_list(text, marks)


def is_number(cell: str) -> bool:
    """A decimal comma counts, so that such a number is refused later and not taken for a name."""
    with suppress(ValueError):
        float(cell.replace(",", "."))
        return True
    return False


def is_whole(value: object) -> bool:
    """Data frames write a whole number as 3.0 once its column has a gap."""
    return type(value) is int or (type(value) is float and value.is_integer())
