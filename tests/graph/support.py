from hypothesis import strategies as st

entities = st.sampled_from([f"e{number}" for number in range(12)])
small_graphs = st.lists(st.tuples(entities, st.sampled_from(["r1", "r2", "r3"]), entities), min_size=1, max_size=40)


def facts_of(graph):
    return {(graph.entity_id(h), graph.relation_id(r), graph.entity_id(t)) for h, r, t in graph.triples()}


def names_of(graph):
    return {(name, graph.entity_id(row), kind) for name, row, kind in graph.names()}


def values_of(graph):
    """Each entity's id, attribute's name and value, which must be the same by entity and by value."""
    values = graph.values
    by_entity = [
        (entity, values.attributes[at], values.rows[at])
        for entity in range(graph.num_entities)
        for at in range(*values.offsets[entity : entity + 2])
    ]
    by_value = [
        (row, values.holder_attributes[at], values.holders[at])
        for row in range(values.count)
        for at in range(*values.holder_offsets[row : row + 2])
    ]
    assert by_entity == sorted(set(by_entity)) and by_value == sorted(one[::-1] for one in by_entity)
    return {(graph.entity_id(e), values.stored_attributes[a].names[0], values.texts[v]) for e, a, v in by_entity}


def labelled_facts(graph):
    return {(graph.entity_label(h), graph.relation_label(r), graph.entity_label(t)) for h, r, t in graph.triples()}


PREFIXES = """@prefix : <#> .
@prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
