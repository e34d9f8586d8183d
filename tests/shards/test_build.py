import json
import logging
import os
import re
import signal
import subprocess
import sys
import time
import unicodedata
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
import webdataset

from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph.subgraph import subgraphs
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM, decode_sample
from dkplm.shards.verify import verify_shards
from dkplm.shards.writer import build
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.shards.writer.packer import Packer, is_held_out
from dkplm.text.spacing import split_words
from tests.shards.support import NAMES, contents, samples, stories
from tests.text.support import BERT, ROBERTA, row, small_graph, tokenizer, write_rows


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return small_graph(tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("backbone") for name in (BERT, ROBERTA)}
    for name, folder in folders.items():
        tokenizer(name).save(folder)
    return {name: str(folder) for name, folder in folders.items()}


@pytest.fixture
def config(backbones):
    return ShardConfig(backbones[BERT], max_length=48, valid_share=0.25, shard_size=0.02, workers=1, graph_sentences=0)


@pytest.fixture
def corpus(tmp_path):
    return [write_rows(tmp_path / "corpus.jsonl", stories(60))]


@pytest.fixture
def packed_shards(monkeypatch):
    """The numbers of the shards that get packed from here on. Leaves out the trial for the disk estimate."""
    numbers, pack = set(), Packer.pack_records

    def noting(self, key, records, valid_share):
        numbers.update(key[:1] if valid_share else ())
        return pack(self, key, records, valid_share)

    monkeypatch.setattr(Packer, "pack_records", noting)
    return numbers


def spelt(name, ids):
    """The text of some tokens, without white space."""
    return "".join(tokenizer(name).vocabulary[id] for id in ids).replace("##", "").replace("Ġ", "")


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_samples_hold_every_token_and_mention_once(name, backbones, config, corpus, graph, tmp_path):
    manifest = build_shards(corpus, graph, tmp_path / "s", replace(config, backbone=backbones[name]))
    ours, rows = tokenizer(name), stories(60)
    train, valid = samples(tmp_path / "s"), samples(tmp_path / "s", "valid")
    words = {entity: spelt(name, ours.encode([text])[0].ids) for entity, text in NAMES.items()}
    for sample in train + valid:
        assert len(sample.tokens) <= 48 and (sample.tokens[0], sample.tokens[-1]) == (ours.cls_id, ours.sep_id)
        assert spelt(name, sample.tokens[1:-1]).lower().startswith("story")
        roots = sample.subgraph.roots
        for first, end, root in sample.mentions:
            assert spelt(name, sample.tokens[first:end]) == words[graph.entity_id(roots[root])]
        assert sample.mentions[:, 0].tolist() == sorted(sample.mentions[:, 0])
        for key, array in vars(subgraphs(graph, [roots], 2, 20)[0]).items():
            assert getattr(sample.subgraph, key).tolist() == array.tolist()

    stored = Counter(id for sample in train + valid for id in sample.tokens.tolist())
    assert stored.total() == manifest.counts["tokens"]
    del stored[ours.cls_id], stored[ours.sep_id]
    assert stored == Counter(id for tokens in ours.encode([row["text"] for row in rows]) for id in tokens.ids.tolist())
    assert sum(len(sample.mentions) for sample in train + valid) == manifest.counts["mentions"] == 60 * 12
    counted = Counter(root for sample in train for root in sample.subgraph.roots[sample.mentions[:, 2]].tolist())
    assert dict(np.load(tmp_path / "s" / manifest.entity_counts).tolist()) == counted
    assert manifest.nsp == (name == BERT) == any(sample.second for sample in train)


def test_pairs_stay_within_their_split(config, corpus, graph, tmp_path):
    build_shards(corpus, graph, tmp_path / "s", config)
    seen = {}
    for split in ("train", "valid"):
        labels = Counter()
        for sample in samples(tmp_path / "s", split):
            halves = np.split(sample.tokens, [sample.second])
            first, second = (re.findall(r"story(\d+)line(\d+)", spelt(BERT, half)) for half in halves)
            assert all(seen.setdefault(story, split) == split for story, _ in first + second)
            labels[sample.nsp] += 1
            if sample.nsp == FOLLOWS:
                assert second[0] == (first[-1][0], str(int(first[-1][1]) + 1))
            elif sample.nsp == RANDOM:
                assert first[0][0] != second[0][0] and sample.tokens[sample.second - 1] == tokenizer(BERT).sep_id
        assert 0.45 < labels[RANDOM] / (labels[RANDOM] + labels[FOLLOWS]) < 0.55
    assert 8 <= list(seen.values()).count("valid") <= 22


def test_repeats_fall_on_one_side_and_train_is_never_empty(config, graph, tmp_path):
    corpus = [write_rows(tmp_path / "c.jsonl", [row("Only London.", london="London")] * 20)]
    for share in (0.0, 0.5, 0.999999):
        out = tmp_path / str(share)
        manifest = build_shards(corpus, graph, out, replace(config, valid_share=share))
        assert [sample.nsp for sample in samples(out)] == [NO_LABEL] * 20 and not samples(out, "valid")
        assert np.load(out / manifest.entity_counts).tolist() == [[graph.find(["london"])[0], 20]]


def test_copies_with_other_case_or_spacing_fall_on_one_side():
    texts = [f"Zoë left Diyarbakır, by the Straße no. {number}." for number in range(200)]
    held_out = [is_held_out(text, 0.5) for text in texts]
    assert 70 < sum(held_out) < 130
    changes = [str.upper, str.lower, str.title, partial(unicodedata.normalize, "NFD"), lambda text: f"  {text}\n"]
    changes += [lambda text: text.replace(" ", "\u00a0\t"), lambda text: text.replace(",", " ,")]
    for change in changes:
        assert [is_held_out(change(text), 0.5) for text in texts] == held_out


def test_every_mention_is_kept_or_dropped_by_cause(config, graph, tmp_path):
    text = "New York London " + "word " * 60
    spans = [(0, 8, "nyc", 0.8), (4, 8, "london", 0.7), (0, 8, "nowhere", 1), (8, 9, "ada", 1), (16, 300, "ada", 1)]
    spans += [(9, 11, "london", 0.9), (12, 15, "ada", 0.8), (306, 310, "ada", 0.1)]
    mentions = [dict(zip(("start", "end", "entity", "score"), span, strict=True)) for span in spans]
    wiki = {"url": "", "title": "", "text": '<a href="London">London</a>, <a href="Paris">Paris</a>, London'}
    corpus = write_rows(tmp_path / "c.jsonl", [{"text": text, "mentions": mentions}, wiki, row(" ")])
    counts = build_shards([corpus], graph, tmp_path / "s", replace(config, link_threshold=0.3, valid_share=0)).counts
    causes = dict.fromkeys(["unknown_title", "unknown_entity", "low_score", "no_token", "too_long"], 1) | {"overlap": 2}
    assert {key.removeprefix("dropped_"): n for key, n in counts.items() if key.startswith("dropped_")} == causes
    assert [counts[key] for key in ("mentions", "later_mentions", "documents", "empty_documents")] == [4, 1, 2, 1]


def test_only_text_without_a_mentions_key_is_linked(config, graph, tmp_path):
    text = "It was Ada Lovelace who wrote to Charles Babbage."
    corpus = write_rows(tmp_path / "c.jsonl", [row(text), {"text": text}])
    build_shards([corpus], graph, tmp_path / "s", config)
    roots = [[graph.entity_id(root) for root in sample.subgraph.roots] for sample in samples(tmp_path / "s")]
    assert roots == [[], ["ada", "babbage"]]


def test_ernie_ids(backbones, config, graph, tmp_path):
    tokens, entities = tmp_path / "wiki_token", tmp_path / "wiki_entity"
    tokens.write_text("2\t3\t2047\t2259\t1012\t1\t2414\t\r\n")
    entities.write_text("2\t3\tnyc\tnyc\t#UNK#\t1\tlondon\n\n")
    build_shards([entities, tokens], graph, tmp_path / "s", config)
    (sample,) = samples(tmp_path / "s")
    assert sample.tokens.tolist() == [101, 2047, 2259, 1012, 2414, 102]
    assert sample.mentions.tolist() == [[1, 3, 0], [4, 5, 1]]
    with pytest.raises(DkplmError, match="wiki_token: holds uncased BERT's token ids"):
        build_shards([tokens], graph, tmp_path / "t", replace(config, backbone=backbones[ROBERTA]))
    for content, cause in (("2\t2\ta\ta\t2\ta\ta\n", "line 1: its sentences"), ("", "wiki_entity ends before")):
        entities.write_text(content)
        with pytest.raises(DkplmError, match=cause):
            build_shards([tokens], graph, tmp_path / "t", config)
    # Taken for plain text, the ids would be trained on as numbers.
    tokens.write_text("My tokens\n1\t1\t2414\n")
    entities.write_text("My entities\n1\t1\tlondon\n")
    with pytest.raises(DkplmError, match="line 1: 'My' is not a token id"):
        build_shards([tokens], graph, tmp_path / "t", config)


def test_the_real_ernie_sample_loads_whole(data, config, graph, tmp_path):
    out = tmp_path / "s"
    counts = build_shards(
        [data / "ernie-pretrain"], graph, out, ShardConfig(config.backbone, workers=1, graph_sentences=0)
    ).counts
    separators = 2 * counts["samples"] + counts["nsp_follows"] + counts["nsp_random"]
    assert (counts["documents"], counts["tokens"] - separators) == (100, 596_572)


def test_stock_webdataset_reads_the_shards(config, corpus, graph, tmp_path):
    manifest = build_shards(corpus, graph, tmp_path / "s", config)
    tars = [str(tmp_path / "s" / shard.name) for shard in manifest.splits["train"].shards]
    read = list(webdataset.WebDataset(tars, shardshuffle=False))
    tokens = [decode_sample(item["safetensors"]).tokens.tolist() for item in read]
    assert tokens == [sample.tokens.tolist() for sample in samples(tmp_path / "s")]
    assert len({item["__key__"] for item in read}) == len(read) and len(tars) > 2


def test_workers_and_parts_give_the_same_bytes(config, corpus, graph, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "BATCH_CHARACTERS", 3000)
    whole = build_shards(corpus, graph, tmp_path / "one", config)
    build_shards(corpus, graph, tmp_path / "many", replace(config, workers=3))
    assert contents(tmp_path / "many") == contents(tmp_path / "one")
    for order in ([1, 0], [0, 1, 2, 3, 6, 5, 4]):
        out = tmp_path / f"parts{len(order)}"
        results = [build_shards(corpus, graph, out, config, part=part, parts=len(order)) for part in order]
        assert results == [None] * (len(order) - 1) + [whole]
        assert contents(out) == contents(tmp_path / "one")
    assert build_shards(corpus, graph, tmp_path / "other", replace(config, seed=1)).fingerprint != whole.fingerprint


def test_a_killed_build_goes_on_and_leaves_no_worker(config, graph, tmp_path, packed_shards):
    corpus, out = [write_rows(tmp_path / "c.jsonl", stories(400))], tmp_path / "s"
    flags = f"--graph {graph.path} --backbone {config.backbone} --out {out} --max-length 48 --valid-share 0.25"
    arguments = ["shards", "build", str(corpus[0]), *flags.split(), "--shard-size", "0.02", "--workers", "2"]
    arguments += ["--graph-sentences", "0"]
    with subprocess.Popen([sys.executable, "-m", "dkplm", *arguments]) as process:
        try:
            while len(list(out.glob(".building/*.receipt"))) < 2 and process.poll() is None:
                time.sleep(0.002)
            os.kill(process.pid, signal.SIGSTOP)
            workers = psutil.Process(process.pid).children()
            with pytest.raises(DkplmError, match="another run is using"):
                build_shards(corpus, graph, out, config)
        finally:
            process.kill()
    assert len(workers) == 2 and not list(out.glob("[!.]*"))
    _, left = psutil.wait_procs(workers, timeout=3)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
    finished = {int(path.name[:6]) for path in out.glob(".building/*.receipt")}
    build_shards(corpus, graph, out, config)
    assert packed_shards and not packed_shards & finished
    build_shards(corpus, graph, tmp_path / "unbroken", config)
    assert contents(out) == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("change", ["nothing", "a record", "a setting"])
def test_corrected_input_keeps_only_the_shards_that_still_hold(change, config, graph, tmp_path, packed_shards):
    rows, file, out = stories(60), tmp_path / "c.jsonl", tmp_path / "s"
    with pytest.raises(DkplmError, match=r"c\.jsonl, line 61: .*--max-bad-records"):
        build_shards([write_rows(file, [*rows, {"text": None}])], graph, out, config)
    assert [path.name for path in out.iterdir()] == [".building"]
    last = max(packed_shards)
    packed_shards.clear()
    if change == "a record":
        rows[0]["text"] = rows[0]["text"].replace("today", "again")
    config = replace(config, hops=1) if change == "a setting" else config
    build_shards([write_rows(file, rows)], graph, out, config)
    assert packed_shards == {"nothing": {last}, "a record": {0, last}, "a setting": set(range(last + 1))}[change]
    build_shards([file], graph, tmp_path / "fresh", config)
    assert contents(out) == contents(tmp_path / "fresh")


def test_bad_records_are_skipped_up_to_the_limit_and_listed(config, corpus, graph, tmp_path):
    lines = corpus[0].read_bytes().splitlines(keepends=True)
    corpus[0].write_bytes(b"".join([lines[0], b"{oops\n", *lines[1:], b'{"text": "caf\xe9"}\n']))
    with pytest.raises(DkplmError, match=r"line 62: byte 0xe9 .* --max-bad-records 1 allows"):
        build_shards(corpus, graph, tmp_path / "s", replace(config, max_bad_records=1, workers=2))
    counts = build_shards(corpus, graph, tmp_path / "s", replace(config, max_bad_records=2)).counts
    assert (counts["documents"], counts["bad_records"]) == (60, 2)
    listed = [json.loads(line) for line in (tmp_path / "s" / "skipped.jsonl").read_text().splitlines()]
    assert [(bad["place"], bad["cause"][:9]) for bad in listed] == [("line 2", "not valid"), ("line 62", "byte 0xe9")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "c.jsonl: the corpus is empty"),
        ('{"text": " ", "mentions": []}', {}, "c.jsonl: the corpus is empty"),
        ('{"text": "a", "mentions": [{"start": 0, "end": 2, "entity": "ada"}]}', {}, "line 1: mention 1 .* outside"),
        ('{"text": "a"}', {"max_length": 513}, "has positions for 512"),
        ('{"text": "a"}', {"hops": 0}, "--hops is 0"),
        ('{"text": "a"}', {"valid_share": 5}, "--valid-share is 5"),
    ],
)
def test_a_refused_build_leaves_nothing(content, options, message, config, graph, tmp_path):
    (tmp_path / "c.jsonl").write_text(content)
    with pytest.raises(DkplmError, match=message):
        build_shards([tmp_path / "c.jsonl"], graph, tmp_path / "s", replace(config, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["c.jsonl"]


def test_nothing_of_the_users_is_overwritten(config, corpus, graph, tmp_path):
    build_shards(corpus, graph, tmp_path / "s", config)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "train-000000.tar").write_text("mine")
    before = [contents(tmp_path / name) for name in ("s", "theirs")]
    for name in ("s", "theirs", "corpus.jsonl"):
        with pytest.raises(DkplmError, match=f"{name}: already"):
            build_shards(corpus, graph, tmp_path / name, replace(config, hops=1))
    assert [contents(tmp_path / name) for name in ("s", "theirs")] == before


def test_the_commands(config, graph, tmp_path, capsys, monkeypatch):
    for setting in ("handlers", "propagate", "level"):
        logger = logging.getLogger("dkplm")
        monkeypatch.setattr(logger, setting, getattr(logger, setting))
    corpus, out = write_rows(tmp_path / "c.jsonl", [*stories(300), row("Paris", Q90="Paris")]), str(tmp_path / "s")
    main(["shards", "build", str(corpus), "--graph", str(graph.path), "--backbone", config.backbone, "--out", out])
    printed, manifest = capsys.readouterr(), verify_shards(out)
    assert re.search(r"mentions kept +3,600 .*\nmentions dropped +1\n +1  name an entity that is not", printed.out)
    assert float(re.search(r"need about ([\d.]+)MB", printed.err)[1]) * 1e6 == pytest.approx(manifest.size, rel=0.1)
    main(["shards", "info", out, "--json"])
    info = json.loads(capsys.readouterr().out)
    assert (info["documents"], info["mentions"], info["bytes"]) == (301, 3600, manifest.size)
    words = 1 + sum(len(split_words(row["text"])) for row in stories(300))
    assert (info["share_with_link"], info["links_per_1000_words"]) == (300 / 301, 1000 * 3600 / words)
    assert "99.7% of the documents have a link" in printed.out
    assert info["samples"] == len(samples(tmp_path / "s")) + len(samples(tmp_path / "s", "valid"))


def test_an_id_that_the_graph_lacks_is_named(graph, config, tmp_path, caplog):
    corpus = write_rows(tmp_path / "corpus.jsonl", [row("Ada met Zorb.", ada="Ada", Q404="Zorb")])
    build_shards([corpus], graph, tmp_path / "out", config)
    assert "such as 'Q404'" in caplog.text


def test_a_rerun_removes_the_workspace_that_a_late_kill_left(graph, config, corpus, tmp_path):
    build_shards(corpus, graph, tmp_path / "out", config)
    whole = contents(tmp_path / "out")
    (tmp_path / "out/.building/job-0-of-1").mkdir(parents=True)
    with pytest.raises(DkplmError, match="already holds finished shards"):
        build_shards(corpus, graph, tmp_path / "out", config)
    assert contents(tmp_path / "out") == whole
