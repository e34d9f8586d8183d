import numpy as np
import pytest

from dkplm.core.errors import DkplmError
from dkplm.graph.embedding.imported import import_vectors
from dkplm.graph.vectors import has_vectors

TRIPLES = [("Q10", "P2", "Q2"), ("Q2", "P1", "Q1")]
ENTITIES = {"Q1": [1, 1.5, 0], "Q2": [2, 2.5, 0], "Q10": [10, -1, 0]}
RELATIONS = "P2 0.5 0 0\nP1 0.25 0 0\n"
NUMBERS = "3\nQ1\t2\nQ2\t0\nQ10\t1\n"
MATRIX = "2\t2.5\t0\t\n10\t-1\t0\t\n1\t1.5\t0\t\n"


def check(graph, vectors):
    assert dict(zip(graph.entity_ids, vectors.entity.tolist(), strict=True)) == ENTITIES
    assert dict(zip(graph.relation_ids, vectors.relation[:, 0], strict=True)) == {"P1": 0.25, "P2": 0.5}


@pytest.mark.parametrize(
    "text",
    [
        "3 3\nQ2 2 2.5 0 \nQ10 10 -1 0 \nQ1 1 1.5 0 \n",
        "Q2 2 2.5 0\nQ7 7 7 7\nQ10 1e1 -1 0\nQ1 1 1.5 0\n",
        "3 3\nQ2\t2 2.5 0\nQ10\t10 -1 0\nQ1\t1 1.5 0\n",
        "\ufeffQ2,2,2.5,0\r\n\r\nQ10,10,-1,0\r\nQ1,1,1.5,0\r\n",
    ],
)
def test_each_id_gets_its_own_row_from_word2vec_text(make, write, text):
    graph = make(TRIPLES)
    check(graph, import_vectors(graph, write(text, "e.vec.gz"), write(RELATIONS)))


def test_each_id_gets_its_own_row_from_a_kg_embed_folder(make, write):
    file = write(NUMBERS, "entity2id.txt")
    write(MATRIX, "entity2vec.vec", file)
    write("2\nP1\t1\nP2\t0\n", "relation2id.txt", file)
    write("0.5\t0\t0\t\n0.25\t0\t0\t\n", "relation2vec.vec", file)
    graph = make(TRIPLES)
    check(graph, import_vectors(graph, file.parent, file.parent))


@pytest.mark.parametrize("ids", [NUMBERS, "Q2\nQ10\nQ1\n", "id\tlabel\n0\tQ2\n1\tQ10\n2\tQ1\n"])
def test_each_id_gets_its_own_row_from_npy(make, write, tmp_path, ids):
    np.save(path := tmp_path / "e.npy", np.array([ENTITIES[key] for key in ("Q2", "Q10", "Q1")], np.float16))
    graph = make(TRIPLES)
    with pytest.raises(DkplmError, match="--entity-ids"):
        import_vectors(graph, path, write(RELATIONS))
    check(graph, import_vectors(graph, path, write(RELATIONS), entity_ids=write(ids)))


def test_ids_may_be_numbers(make, write):
    graph = make([("2", "0", "10")])
    vectors = import_vectors(graph, write("2 0.5 0.0\n10 0.25 0.0\n"), write("1 2\n0 1.0 1.0\n"))
    assert vectors.entity[graph.find(["2", "10"])].tolist() == [[0.5, 0], [0.25, 0]]


def test_the_authors_samples(make, data, write):
    folder = data / "kg-embed-sample"
    graph = make([(f"e{n}", f"r{n}", "e0") for n in range(10)])
    files = [folder / "entity2vec.del", folder / "relation2vec.del"]
    entity_ids, relation_ids = (write("".join(f"{kind}{n}\t{9 - n}\n" for n in range(10))) for kind in "er")
    with pytest.raises(DkplmError, match=r"has 10 rows, and .* has 927 ids"):
        import_vectors(graph, *files, entity_ids=entity_ids)
    vectors = import_vectors(graph, *files, entity_ids=entity_ids, relation_ids=relation_ids)
    assert np.array_equal(vectors.entity, np.loadtxt(files[0], np.float32)[::-1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MATRIX + "0\t0\t0\n", "has 4 rows, and .* has 3 ids"),
        ("4 3\nQ2 2 2 2\nQ10 1 1 1\nQ1 1 1 1\n", "announces 4 vectors, and 3 follow"),
        ("Q2 2 2 2\nQ1 1 1 1\n", "2 of the graph's 3 entity ids, and none for 'Q10'"),
        ("Q2 2 2 2\nQ2 1 1 1\n", "2 vectors for 'Q2'"),
        ("Q2 2 2 2\nQ1 1 1\n", "line 2: .* 2 values"),
        ("Q2 2 2 2\nQ1 1 x 1\n", "line 2"),
        ("Q2 2 nan 2\n", "'Q2': it holds NaN"),
        ("Q2 2 2\nQ1 1 1\nQ10 0 0\n", "has 3 dimensions"),
        ("", "no vectors"),
    ],
)
def test_vectors_that_do_not_fit_are_refused(make, write, text, cause):
    graph = make(TRIPLES)
    with pytest.raises(DkplmError, match=cause):
        import_vectors(graph, write(text), write(RELATIONS), entity_ids=write(NUMBERS))
    assert not has_vectors(graph)


def test_a_pickled_array_is_not_loaded(make, write, tmp_path):
    np.save(tmp_path / "e.npy", np.array([[{}]], object))
    with pytest.raises(DkplmError, match=r"numpy\.save"):
        import_vectors(make(TRIPLES), tmp_path / "e.npy", write(RELATIONS))
