"""Records past the limits are refused by name, in a process whose memory and processor time are capped."""

import gzip
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.data import limits
from dkplm.data.limits import MAX_JSON_DEPTH, checked_json
from dkplm.tasks.registry import make_task

READ = """
import json, resource, sys
from dkplm.core.errors import DkplmError
from dkplm.graph.readers import read_facts
from dkplm.tasks.registry import make_task
from dkplm.text.corpus import CorpusFiles

def corpus(path):
    return list(map((files := CorpusFiles([path])).parse, files.records()))

readers = {"graph": lambda path: read_facts([path]), "task": make_task({"task": "classify"}).read, "corpus": corpus}
with open("/proc/self/statm") as sizes:
    resource.setrlimit(resource.RLIMIT_AS, (int(sizes.read().split()[0]) * resource.getpagesize() + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for reader, path in json.load(sys.stdin):
    try:
        readers[reader](path)
        print("It was read.", flush=True)
    except DkplmError as error:
        print(ascii(error.args), flush=True)
"""
GIGABYTE = object()
"""Stands for that much text, which is twice what the process may hold."""
DEEP, DIGITS, TERMS = "[" * 900 + "]" * 900, "7" * 5000, "<x:a> <x:b> "
RDF = '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="x:">'
LONG, LEVELS, XML_LEVELS = "67,108,864 characters", "256 levels", "1,000 levels"
CASES = {
    "long.jsonl": ("task corpus graph", ['{"text": "', GIGABYTE, '"}'], LONG),
    "long-object.json": ("task", ['{\n"text": "', GIGABYTE, '"\n}'], LONG),
    "long-list.json": ("corpus", ['[{"text": "', GIGABYTE, '"}]'], LONG),
    "long.csv": ("task graph", ["text,label,note\n", GIGABYTE, ",a,b"], LONG),
    "long.obo": ("graph", ["format-version: 1.2\n\n[Term]\nid: X:1\nname: ", GIGABYTE], LONG),
    "long.xml": ("corpus", ["<mediawiki><page><title>", GIGABYTE], LONG),
    "long.owl": ("graph", [RDF, "<r:Description><x:b>", GIGABYTE], LONG),
    "long.jsonld": ("graph", ['{"@id": "', GIGABYTE], LONG),
    "long.ttl": ("graph", [TERMS, '"', GIGABYTE], "16,777,216 bytes"),
    "deep.jsonl": ("task corpus", ['{"text": "a", "label": "b", "id": ', DEEP, "}"], LEVELS),
    "deep-list.json": ("task corpus", ['[{"text": "a", "label": "b", "id": ', DEEP, "}]"], LEVELS),
    "deep-graphs.json": ("graph", ['{"graphs": ', DEEP, "}"], LEVELS),
    "deep.jsonld": ("graph", ['{"@id": "x:a", "x:b": ' * 9000, "1", "}" * 9000], LEVELS),
    "deep.owl": ("graph", [RDF, "<r:Description><x:b>" * 9000], XML_LEVELS),
    "deep.xml": ("corpus", ["<mediawiki>", "<page>" * 9000], XML_LEVELS),
    "deep.nt": ("graph", [TERMS, f"<<( {TERMS}" * 200_000, "<x:c>", " )>>" * 200_000, " .\n"], XML_LEVELS),
    "digits.jsonl": ("task corpus", ['{"text": "a", "label": "b", "id": ', DIGITS, "}"], "4,300"),
    "digits.json": ("task corpus", ['[{"text": "a", "label": "b", "id": ', DIGITS, "}]"], "4,300"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_records_past_the_limits_are_refused_in_bounded_memory(tmp_path):
    # Joined gzip files are one, so the text takes a megabyte on disk.
    filler, jobs, expected = gzip.compress(b"so long " * 2**17) * 2**10, [], []
    for name, (readers, parts, limit) in CASES.items():
        path = tmp_path / f"{name}.gz"
        path.write_bytes(b"".join(filler if part is GIGABYTE else gzip.compress(part.encode()) for part in parts))
        jobs += [(reader, str(path)) for reader in readers.split()]
        expected += [limit] * len(readers.split())
    done = subprocess.run([sys.executable, "-c", READ], input=json.dumps(jobs), capture_output=True, text=True)
    messages = done.stdout.splitlines()
    assert done.returncode == 0, (jobs[len(messages)], done.stderr[-2000:])
    assert [(job, said) for job, said, limit in zip(jobs, messages, expected, strict=True) if limit not in said] == []


@given(st.text('[]{}"\\a'), st.sampled_from([MAX_JSON_DEPTH, MAX_JSON_DEPTH + 1]), st.integers(3, 9))
def test_brackets_in_strings_are_no_nesting_wherever_a_block_ends(string, depth, block):
    text = "[" + json.dumps(string) + "," + "[" * (depth - 1) + json.dumps(string) + "]" * depth
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "_BLOCK", block)
        if depth > MAX_JSON_DEPTH:
            with pytest.raises(DkplmError, match="nested too deeply"):
                list(checked_json(io.StringIO(text), "a.json"))
        else:
            assert "".join(checked_json(io.StringIO(text), "a.json")) == text


def test_rows_in_memory_have_the_same_limits():
    task = make_task({"task": "classify"})
    with pytest.raises(DkplmError, match=LEVELS):
        task.read([{"text": "a", "id": json.loads("[" * 300 + "]" * 300)}])
    with pytest.raises(DkplmError, match=LONG):
        task.read(["a" * (limits.MAX_LINE + 1)], labelled=False)
