"""Every reader and writer treats a compressed file alike."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkplm.cli.link import link
from dkplm.core.errors import DkplmError
from dkplm.graph.embedding.imported import import_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.shards.writer.estimate import _trial
from dkplm.tasks.registry import make_task
from dkplm.text.corpus import Corpus, read_corpus


def zipped(*contents, names=("one", "two")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in zip(names, contents, strict=False):
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content):
    member = tarfile.TarInfo("one")
    member.size = len(content)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), row_group_size=1)
    return buffer.getvalue()


PACKERS = {
    ".gz": gzip.compress,
    ".GZ": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    # Two frames, as parallel compressors write.
    ".zst": lambda data: b"".join(pa.compress(part, "zstd", asbytes=True) for part in (data[:5], data[5:])),
}
TRIPLES = b"aspirin\ttreats\tpain\n"


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "t.tsv").write_bytes(TRIPLES)
    return build_graph([tmp_path / "t.tsv"], tmp_path / "graph")


@pytest.fixture(params=[*PACKERS, ".zip"])
def pack(request, tmp_path):
    (tmp_path / "in").mkdir()

    def pack(name, content):
        packer = PACKERS.get(request.param, lambda data: zipped(data, b"\0\5", names=[name, f"__MACOSX/._{name}"]))
        (path := tmp_path / "in" / f"{name}{request.param}").write_bytes(packer(content))
        return path

    return pack


def test_tables_and_tasks(pack, graph, tmp_path):
    table = parquet(head=["aspirin"], relation=["treats"], tail=["pain"])
    for at, file in enumerate([pack("t.tsv", TRIPLES), pack("t.parquet", table)]):
        assert build_graph([file], tmp_path / str(at)).fingerprint == graph.fingerprint
    [row] = make_task({"task": "classify"}).read(pack("rows.csv", b"text,label\nGood,yes\n"))
    assert (row.texts[0].text, row.label) == ("Good", "yes")


def test_parquet_under_the_name_that_pandas_suggests(graph, tmp_path):
    (file := tmp_path / "t.parquet.gzip").write_bytes(parquet(head=["aspirin"], relation=["treats"], tail=["pain"]))
    assert build_graph([file], tmp_path / "g").fingerprint == graph.fingerprint


def test_openke_and_its_vectors(pack, graph, tmp_path):
    pack("entity2id.txt", b"2\npain\t0\naspirin\t1\n")
    pack("relation2id.txt", b"1\ntreats\t0\n")
    folder = pack("train2id.txt", b"1\n1 0 0\n").parent
    for at, source in enumerate([folder, pack("valid2id.txt", b"1 0 0\n")]):
        assert build_graph([source], tmp_path / str(at)).fingerprint == graph.fingerprint
    np.save(buffer := io.BytesIO(), np.array([[1, 2], [3, 4]]))
    pack("entity2vec.npy", buffer.getvalue())
    pack("relation2vec.vec", b"0.5\t0.25\n")
    vectors = import_vectors(graph, folder, folder)
    assert vectors.entity[graph.find(["pain", "aspirin"])].tolist() == [[1, 2], [3, 4]]


def test_corpora(pack, graph):
    rows = b'{"text": "One"}\n{"text": "Two"}\n'
    for file in (pack("c.jsonl", rows), pack("c.txt", b"One\nTwo\n"), pack("c.parquet", parquet(text=["One", "Two"]))):
        assert [document.text for document in read_corpus([file], graph)] == ["One", "Two"]
        sample, stored = _trial(Corpus([file], graph), 0)
        assert (len(sample), stored) == (2, file.stat().st_size)
    assert [document.text for document in read_corpus([pack("c.csv", b"id,text\n1,One\n")], graph)] == ["One"]


def test_ernies_two_files_may_be_stored_differently(pack, graph):
    (tokens := pack("wiki_entity", b"1\t1\tpain\n").with_name("wiki_token")).write_text("1\t1\t2414\n")
    corpus = Corpus([tokens], graph)
    assert [mention.entity for mention in corpus.document(next(corpus.records())).mentions] == ["pain"]


def test_a_cut_or_misnamed_file_is_refused(pack, graph):
    file = pack("c.txt", b"".join(b"Line %d\n" % number for number in range(5000)))
    for content in (file.read_bytes()[:-40], b"Never compressed\n"):
        file.write_bytes(content)
        with pytest.raises(DkplmError, match=f"{file.name}: cannot be read"):
            list(read_corpus([file], graph))


ARCHIVES = {
    "two.tsv.zip": zipped(TRIPLES, TRIPLES),
    "folder.zip": zipped(b"", TRIPLES, names=["folder/", "folder/one"]),
    "empty.zip": zipped(),
    "locked.zip": zipped(TRIPLES).replace(b"\x14\0\0\0\x08\0", b"\x14\0\1\0\x08\0"),
    "one.tar.gz": tarred(TRIPLES),
    "one.TGZ": tarred(TRIPLES),
    "one.7z": b"7z\xbc\xaf",
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_no_archive_is_read_in_part(graph, tmp_path, name):
    (file := tmp_path / name).write_bytes(ARCHIVES[name])
    for read in (
        lambda: build_graph([file], tmp_path / "g"),
        lambda: build_graph([tmp_path / "t.tsv"], tmp_path / "g", labels=[file]),
        lambda: import_vectors(graph, file, file),
        lambda: read_corpus([file], graph),
        lambda: make_task({"task": "classify"}).read(file),
    ):
        with pytest.raises(DkplmError, match=f"{name}: .*Unpack it"):
            read()


def test_a_zip_has_the_format_of_its_file(graph, tmp_path):
    (file := tmp_path / "data.zip").write_bytes(zipped(b"<a:x> <a:r> <a:y> .\n", names=["t.nt"]))
    assert list(build_graph([file], tmp_path / "g").entity_ids) == ["a:x", "a:y"]
    file.write_bytes(zipped(b"id,text\n1,One\n", names=["c.csv"]))
    assert [document.text for document in read_corpus([file], graph)] == ["One"]


def test_a_folder_leaves_out_the_zip_that_its_files_came_from(graph, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "c.txt").write_text("One\n")
    (folder / "c.txt.zip").write_bytes(zipped(b"One\n"))
    assert [document.text for document in read_corpus([folder], graph)] == ["One"]


def test_an_output_is_what_its_suffix_says(graph, tmp_path):
    (source := tmp_path / "c.txt").write_text("Take aspirin.\n")
    link([source], graph=graph.path, out=tmp_path / "out.jsonl")
    unpackers = {
        "gz": gzip.decompress,
        "bz2": bz2.decompress,
        "xz": lzma.decompress,
        "zst": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
    }
    for suffix, unpack in unpackers.items():
        link([source], graph=graph.path, out=(out := tmp_path / f"out.jsonl.{suffix}"))
        assert unpack(out.read_bytes()) == (tmp_path / "out.jsonl").read_bytes()
    for name in ("out.zip", "out.tar.gz"):
        with pytest.raises(DkplmError, match=f"{name}: we do not write"):
            link([source], graph=graph.path, out=tmp_path / name)
        assert not (tmp_path / name).exists()
