"""The figures in the docs. `python -m benchmarks.tables` writes the tables of benchmarks/results/ into the pages.

A benchmark stores a table with `save_table(NAME, rows)`. A page shows it between these two lines:

    <!-- table: NAME -->
    <!-- /table -->
"""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dkplm.core.atomic import write_json
from dkplm.data.files import read_json

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKED_TABLE = re.compile(r"^(<!-- table: (?P<name>\S+) -->\n).*?^(<!-- /table -->)$", re.S | re.M)

Row = Mapping[str, Any]


def environment(device: str | None = None) -> dict[str, Any]:
    """The device, which by default is this machine's CPU, and the versions that a figure depends on."""
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.M)
    libraries = {name: version(name) for name in ("dkplm", "torch", "triton", "transformers", "deepspeed")}
    return {
        "device": device or f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version(), **libraries},
    }


def save_table(name: str, rows: Iterable[Row], formats: Mapping[str, str] | None = None, **details: Any) -> None:
    """Stores benchmarks/results/NAME.json, with the device and the versions.

    Args:
        name: What the page's marker calls the table.
        rows: A row maps the column headings to numbers or to Markdown. A missing value is an empty cell.
        formats: A template for a column's numbers, such as "{:.1%}" or "{:,.0f} MB". Floats otherwise get three
            significant digits.
        details: Anything else to keep in the file, such as each seed's score. `device` replaces this machine's CPU.
    """
    table = environment() | details | {"formats": dict(formats or {}), "rows": list(rows)}
    write_json(RESULTS / f"{name}.json", table)


def _cell(value: Any, template: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).replace("|", r"\|")
    if template:
        return template.format(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 99.95 else f"{value:#.3g}"


def markdown(rows: Sequence[Row], formats: Mapping[str, str] | None = None) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[_cell(row.get(column), (formats or {}).get(column)) for column in columns] for row in rows]
    heading, *body = (f"| {' | '.join(line)} |\n" for line in [columns, *cells])
    return heading + "|---" * len(columns) + "|\n" + "".join(body)


def with_current_tables(page: str) -> str:
    def refill(marked: re.Match[str]) -> str:
        table = read_json(RESULTS / f"{marked['name']}.json")
        return f"{marked[1]}\n{markdown(table['rows'], table['formats'])}\n{marked[3]}"

    return MARKED_TABLE.sub(refill, page)


def main() -> None:
    for page in PAGES:
        before = page.read_text(encoding="utf-8")
        if (after := with_current_tables(before)) != before:
            page.write_text(after, encoding="utf-8")
            print(f"Updated {page.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
