import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from dkplm.cli import explain, use
from dkplm.cli.flags import joined, run_with_flags
from dkplm.cli.main import main
from dkplm.cli.train import parse
from dkplm.core.errors import DkplmError
from dkplm.core.rendering import escaped
from dkplm.pretraining.options import PretrainOptions

HOSTILE = "a\x1b[2J\x9b31m\rb"


def test_a_flag_for_a_list_adds_to_the_first():
    words = [
        "--shards",
        "A",
        "--out",
        "R",
        "--shards=B",
        "C",
        "--objectives",
        "mlm",
        "--lr",
        "1e-3",
        "--objectives",
        "dea",
    ]
    options = parse(PretrainOptions, "pretrain", words)
    assert (options.shards, options.objectives, options.out) == (("A", "B", "C"), ("mlm", "dea"), Path("R"))


@pytest.mark.parametrize(
    ("command", "given", "expected"),
    [
        (use.extract, "M F --relations a --relink --relations b c", "M F --relations a b c --relink"),
        (use.predict, "M F --text-columns a --text_columns b", "M F --text-columns a b"),
        (explain.explain, "M --mark a --mark b -- --mark", "M --mark a b -- --mark"),
    ],
)
def test_lists_are_found_inside_groups_of_options(command, given, expected):
    assert joined(given.split(), command) == expected.split()


@pytest.mark.parametrize(
    "words",
    [
        "predict M F --out a --out b",
        "graph embed G --from=a --dim 3 --from b",
        "finetune --train a.csv --train b.csv",
        "pretrain --batch-size 1 --batch_size 2",
        "pretrain --config minilm --config bert-base",
        "pretrain --activation-checkpointing --no-activation-checkpointing",
    ],
)
def test_any_other_flag_may_not_be_repeated(words):
    with pytest.raises(SystemExit, match=r"error: --[a-z-]+ is given twice"):
        main(words.split())


def test_a_recipe_may_not_repeat_a_setting(tmp_path):
    (recipe := tmp_path / "twice.yaml").write_text("batch_size: 8\nlr: 0.1\nbatch-size: 16\n")
    with pytest.raises(DkplmError, match="sets batch_size twice"):
        parse(PretrainOptions, "pretrain", ["--config", str(recipe)])


def test_a_value_with_a_control_character_reaches_the_command_once_and_unchanged():
    @dataclass
    class Options:
        name: str

    seen = []

    def command(name: str) -> None:
        seen.append(name)

    run_with_flags(command, ["--name", HOSTILE])
    assert [*seen, run_with_flags(Options, ["--name", HOSTILE]).name] == [HOSTILE, HOSTILE]


def test_a_files_name_puts_no_escape_code_on_the_terminal(tmp_path, capsys):
    (triples := tmp_path / f"{HOSTILE}.tsv").write_text("a\tb\tc\n")
    (text := tmp_path / f"{HOSTILE}.txt").write_text("Words.\n")
    main(["graph", "build", str(triples), "--out", str(tmp_path / "graph")])
    main(["link", str(text), "--graph", str(tmp_path / "graph"), "--out", f"{text}.jsonl"])
    with pytest.raises(SystemExit) as refusal:
        main(["graph", "info", str(triples)])
    with pytest.raises(SystemExit):
        main(["graph", "info", "graph", HOSTILE])
    for shown in (*capsys.readouterr(), str(refusal.value)):
        assert escaped(HOSTILE) in shown
        assert not {"\x1b", "\x9b", "\r"} & set(shown)


def test_escaping_leaves_json_its_value():
    assert json.loads(escaped(json.dumps(HOSTILE + "\x7f\\", ensure_ascii=False))) == HOSTILE + "\x7f\\"
