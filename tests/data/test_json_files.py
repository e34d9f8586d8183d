import json

import pytest

from dkplm.core.errors import RecordError
from dkplm.data import json_lists
from dkplm.data.opening import Opening
from dkplm.data.tables import read_table

ROWS = [{"text": "é\n" * size, "score": size / 8, "ok": True} for size in range(40)]


def read(path, text):
    path.write_text(text)
    return [value for _, value in read_table(path).values()]


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS), json.dumps(ROWS, indent=1), "\n" + "\n\n".join(map(json.dumps, ROWS))], ids=len
)
def test_every_layout_gives_the_same_rows_wherever_the_buffer_ends(tmp_path, monkeypatch, text):
    monkeypatch.setattr(json_lists, "_BLOCK", 16)
    assert read(tmp_path / "rows.txt", text) == ROWS


def test_an_indented_object_is_one_row_unless_it_wraps_the_rows(tmp_path):
    assert read(tmp_path / "rows.txt", json.dumps({"P1": ROWS}, indent=1)) == [{"P1": ROWS}]
    assert read(tmp_path / "rows.txt", json.dumps({"version": 1, "data": ROWS}, indent=1)) == ROWS


@pytest.mark.parametrize("text", ["[1] A footnote", "{braces} in prose", "text,label", ""])
def test_other_text_is_not_json(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    assert Opening(tmp_path / "t.txt").json_format is None


@pytest.mark.parametrize(
    ("text", "line"),
    [('[{"a": 1},\n{"a": }]', 2), ('[{"a": 1}\n', 2), ('[{"a": 1}]\n\n[]', 3), ('Title\n{"a": 1}', 1)],
)
def test_a_fault_is_reported_with_its_line(tmp_path, text, line):
    with pytest.raises(RecordError, match=f"line {line}: not valid JSON"):
        read(tmp_path / "rows.txt", text)
