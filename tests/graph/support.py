from hypothesis import strategies as st

entities = st.sampled_from([f"e{number}" for number in range(12)])
small_graphs = st.lists(st.tuples(entities, st.sampled_from(["r1", "r2", "r3"]), entities), min_size=1, max_size=40)


def facts_of(graph):
    return {(graph.entity_id(h), graph.relation_id(r), graph.entity_id(t)) for h, r, t in graph.triples()}


def names_of(graph):
    return {(name, graph.entity_id(row), kind) for name, row, kind in graph.names()}
