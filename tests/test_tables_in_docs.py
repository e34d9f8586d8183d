"""The docs' tables are made from benchmarks/results/."""

import pytest

from benchmarks import tables
from dkplm.data.files import read_json


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_page_shows_the_stored_figures(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- table") == len(tables.MARKED_TABLE.findall(text)), "A table's markers do not pair up."
    assert tables.with_current_tables(text) == text, "Run `python -m benchmarks.tables`."


def test_every_stored_table_is_shown_once():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in tables.PAGES)
    shown = [marked["name"] for marked in tables.MARKED_TABLE.finditer(pages)]
    assert sorted(shown) == sorted(file.stem for file in tables.RESULTS.glob("*.json"))


def test_a_saved_table_replaces_only_what_its_markers_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    rows = [{"Model": "a|b", "F1": 0.8125, "Rows": 12000, "ms": 1234.56}, {"Model": "c", "F1": "none", "ms": 2.0}]
    tables.save_table("scores", rows, {"F1": "{:.1%}"}, seeds=[1, 2])
    page = "Before\n<!-- table: scores -->\n{}<!-- /table -->\nAfter\n"
    assert tables.with_current_tables(page.format("stale\n")) == page.format(
        "\n| Model | F1 | Rows | ms |\n|---|---|---|---|\n"
        "| a\\|b | 81.2% | 12,000 | 1,235 |\n| c | none |  | 2.00 |\n\n"
    )
    stored = read_json(tmp_path / "scores.json")
    assert stored["seeds"] == [1, 2]
    assert stored["device"]
    assert stored["versions"]["torch"]
