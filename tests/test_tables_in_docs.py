"""The docs' tables are made from benchmarks/results/."""

import re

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
    tables.report("scores", rows, {"F1": "{:.1%}"}, save=True, seeds=[1, 2])
    page = "Before\n<!-- table: scores -->\n{}<!-- /table -->\nAfter\n"
    assert tables.with_current_tables(page.format("stale\n")) == page.format(
        "\n| Model | F1 | Rows | ms |\n|---|---|---|---|\n"
        "| a\\|b | 81.2% | 12,000 | 1,235 |\n| c | none |  | 2.00 |\n\n"
    )
    stored = read_json(tmp_path / "scores.json")
    assert stored["seeds"] == [1, 2]
    assert stored["device"]
    assert stored["versions"]["torch"]


def test_each_seed_is_stored_whole_and_summarised_only_when_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    row = {
        "Three": tables.by_seed({0: 70.04, 1: 72.04, 5: 77.04}),
        "One": tables.by_seed({0: 70.04}),
        "Summary": {"mean": 64.9, "deviation": 0.5, "summary_of_seeds": 3},
        "Time": tables.quantiles([0, 10, 20, 30, 40, 50]),
    }
    tables.report("scores", [row], dict.fromkeys(row, "{:.1f}"), save=True)
    assert read_json(tmp_path / "scores.json")["rows"][0]["Three"] == {"by_seed": {"0": 70.04, "1": 72.04, "5": 77.04}}
    shown = tables.with_current_tables("<!-- table: scores -->\n<!-- /table -->")
    assert "| 73.0 ± 3.6 | 70.0 | 64.9 ± 0.5 | 25.0 (10.0 to 40.0) |" in shown


def test_a_table_is_stored_only_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    tables.report("scores", [{"F1": 0.5}], save=False)
    assert "| 0.500 |" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("file", sorted(tables.RESULTS.glob("*.json")), ids=lambda file: file.stem)
def test_no_figure_is_stored_as_text(file):
    labels = [cell for row in read_json(file)["rows"] for cell in row.values() if isinstance(cell, str)]
    assert not [label for label in labels if re.fullmatch(r"-?\d[\d.,%]*( (±|to) [\d.,%]+)?( (m?s|[MG]B))?", label)]
