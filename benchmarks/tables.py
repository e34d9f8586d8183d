"""The figures in the docs. `python -m benchmarks.tables` writes the tables of benchmarks/results/ into the pages.

A benchmark stores numbers with `report(NAME, rows, save=True)`, and they are rounded only when they are shown. A cell
is a number, a label in Markdown, or one of these:

    {"by_seed": {"0": 74.1, "1": 73.8}}                        from `by_seed`, shown as mean ± standard deviation
    {"p20": 18.9, "p50": 19.7, "p80": 20.1}                    from `quantiles`, shown as 19.7 (18.9 to 20.1)
    {"mean": 74.0, "deviation": 0.2, "summary_of_seeds": 3}    where each seed's figure was not kept

A page shows a table between these two lines:

    <!-- table: NAME -->
    <!-- /table -->
"""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np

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


def by_seed(figures: Mapping[int, float]) -> dict[str, dict[str, float]]:
    return {"by_seed": {str(seed): float(figure) for seed, figure in figures.items()}}


def quantiles(repeats: Sequence[float]) -> dict[str, float]:
    return {f"p{at}": float(np.percentile(repeats, at)) for at in (20, 50, 80)}


def report(
    name: str, rows: Sequence[Row], formats: Mapping[str, str] | None = None, *, save: bool, **details: Any
) -> None:
    """Prints a table, and perhaps stores it.

    Args:
        name: What the page's marker calls the table.
        rows: A row maps the column headings to cells. A missing one is shown empty.
        formats: A template for a column's numbers, such as "{:.1%}" or "{:,.0f} MB". Floats otherwise get three
            significant digits.
        save: Write benchmarks/results/NAME.json, with the device and the versions.
        details: Anything else to keep in the file, such as the one seed. `device` replaces this machine's CPU.
    """
    print(markdown(rows, formats), flush=True)
    if save:
        write_json(RESULTS / f"{name}.json", environment() | details | {"formats": dict(formats or {}), "rows": rows})


def _number(value: float, template: str | None) -> str:
    if template:
        return template.format(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 99.95 else f"{value:#.3g}"


def _cell(value: Any, template: str | None) -> str:
    match value:
        case None:
            return ""
        case bool() | str():
            return str(value).replace("|", r"\|")
        case {"by_seed": seeds}:
            figures = list(seeds.values())
            summary = {"mean": mean(figures), "deviation": stdev(figures)} if len(figures) > 1 else figures[0]
            return _cell(summary, template)
        case {"mean": middle, "deviation": deviation}:
            return f"{_number(middle, template)} ± {_number(deviation, template)}"
        case {"p20": low, "p50": median, "p80": high}:
            return f"{_number(median, template)} ({_number(low, template)} to {_number(high, template)})"
    return _number(value, template)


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
