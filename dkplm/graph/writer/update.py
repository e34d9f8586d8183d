"""Stores a graph with some facts removed and added, as a build of the changed files would store it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.files import check_readable
from dkplm.data.selection import refuse_unused
from dkplm.graph.arrays import IndexedStrings, Strings
from dkplm.graph.options import BuildOptions
from dkplm.graph.readers.facts import NamePairs, Names, Triple
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import read_all_names
from dkplm.graph.writer.changes import Changes, labelled_ids, listed, read_changes, resolve
from dkplm.graph.writer.folder import write_graph

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Update:
    """Rows are those of the new `graph`."""

    graph: Graph
    entity_source: np.ndarray
    """Each entity's row in the old graph, or -1."""
    relation_source: np.ndarray
    added: np.ndarray
    """The [N, 3] triples that the old graph lacked."""
    losers: np.ndarray
    """The entities that lost a triple."""


class _Numbering:
    """Stored ids keep their rows, and others are numbered after them."""

    def __init__(self, stored: IndexedStrings) -> None:
        self.stored, self.new = stored, dict[str, int]()

    def __len__(self) -> int:
        return len(self.stored) + len(self.new)

    def __call__(self, ids: Sequence[str]) -> np.ndarray:
        rows = self.stored.find(ids)
        for at in np.flatnonzero(rows < 0).tolist():
            rows[at] = self.new.setdefault(ids[at], len(self))
        return rows.astype(np.int32)

    def keep(self, before: np.ndarray, after: np.ndarray, kind: str) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """Drops the ids that are no longer used. Gives the rest in order, their old rows, and each id's new row."""
        ids = pa.concat_arrays([self.stored.arrow(), pa.array(list(self.new), pa.large_string())])
        is_new, is_gone = np.arange(len(self)) >= len(self.stored), before & ~after
        for chosen, what in ((is_new & after, "New"), (is_gone, "Removed, with no fact left")):
            if chosen.any():
                log.info("%s: the %s %s.", what, kind, listed(ids.filter(chosen).to_pylist()))
        order = pc.sort_indices(ids).to_numpy().astype(np.int64)
        order = order[np.where(is_new, after, ~is_gone)[order]]
        rows = np.full(len(ids), -1, np.int32)
        rows[order] = np.arange(len(order))
        return ids.take(order), np.where(is_new[order], -1, order), rows


def _numbered(triples: Sequence[Triple], *columns: _Numbering) -> np.ndarray:
    return np.stack([number([triple[at] for triple in triples]) for at, number in enumerate(columns)], axis=1)


def _among(triples: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of [N, 3] triples is one of the others. Only those with a head in common are compared."""
    found, rows = np.zeros(len(triples), bool), np.flatnonzero(np.isin(triples[:, 0], others[:, 0]))
    ours, theirs = triples[rows], others[np.isin(others[:, 0], triples[:, 0])]
    ours, theirs = (np.ascontiguousarray(part, np.int32).view("V12").ravel() for part in (ours, theirs))
    found[rows] = np.isin(ours, theirs)
    return found


def _is_used(size: int, *rows: np.ndarray) -> np.ndarray:
    is_used = np.zeros(size, bool)
    for part in rows:
        is_used[part] = True
    return is_used


def _stored_names(graph: Graph, given: Sequence[Names], entity_row: np.ndarray) -> Names:
    """All but the labels that the `given` ones replace. An entity's are listed by its new row."""

    def pairs(owners: pa.Array, names: Strings, replaced: np.ndarray | None = None) -> NamePairs:
        is_kept = np.diff(names.offsets) > 0
        if replaced is not None:
            is_kept[replaced[replaced >= 0]] = False
        return NamePairs(pa.table({"id": owners, "name": names.arrow()}).filter(is_kept))

    names, rows = Names(), pa.array(entity_row[: graph.num_entities], mask=entity_row[: graph.num_entities] < 0)
    names.labels = pairs(rows, graph.labels, graph.find(list(labelled_ids(given, "labels"))))
    names.aliases = pairs(rows.take(graph.alias_entities), graph.aliases)
    names.titles = pairs(rows.take(graph.title_entities), graph.titles)
    for stored in (graph.stored_relations, graph.values.stored_attributes):
        ids, replaced = stored.ids.arrow(), stored.ids.find(list(labelled_ids(given, "relation_labels")))
        names.relation_labels.extend(pairs(ids, stored.labels, replaced))
        names.relation_aliases.extend(pairs(ids.take(stored.owners), stored.aliases))
        names.relation_descriptions.extend(pairs(ids[: len(stored.descriptions)], stored.descriptions))
    return names


def _refuse_absent(graph: Graph, listed_there: Sequence[object], is_present: np.ndarray) -> None:
    """A mistyped removal would otherwise leave its fact in place."""
    if absent := [listed_there[at] for at in np.flatnonzero(~is_present).tolist()]:
        raise DkplmError(f"{graph.path}: lacks {listed(absent)}, which --remove lists. Correct that, or leave it out.")


def _values(graph: Graph, lost: Changes, gained: Changes, entity_ids: pa.Array) -> pa.Table:
    """The statements of values after the changes."""
    stored = graph.values
    columns = {"id": graph.entity_ids, "attribute": stored.stored_attributes.ids, "text": stored.texts}
    holders = np.repeat(np.arange(graph.num_entities, dtype=np.int32), np.diff(stored.offsets))
    values = np.stack([holders, stored.attributes, stored.rows], axis=1)
    gone = _numbered(lost.values, *map(_Numbering, columns.values()))
    _refuse_absent(graph, lost.values, _among(gone, values))
    values = values[~_among(values, gone) & ~np.isin(holders, graph.find(lost.entities))]
    kept = pa.table([texts.arrow().take(values[:, at]) for at, texts in enumerate(columns.values())], list(columns))
    added = pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in gained.values], kept.schema)
    if len(added) and (strangers := added["id"].filter(pc.invert(pc.is_in(added["id"], entity_ids))).unique()):
        log.warning("The values of %s are left out, as no triple makes it an entity.", listed(strangers.to_pylist()))
    return pa.concat_tables([kept, added])


def update_graph(
    graph: Graph,
    out: StrPath,
    options: BuildOptions,
    add: Sequence[StrPath],
    remove: Sequence[StrPath],
    *name_files: Sequence[StrPath],
) -> Update:
    """Removes, and then adds. `name_files` are those of labels, relation labels and titles."""
    if not (paths := [path for files in (add, remove, *name_files) for path in files]):
        raise DkplmError("there is nothing to change. Give --add, --remove or --labels.")
    for path in paths:
        check_readable(Path(path))
    unwanted = read_changes(graph, remove, options, removes=True)
    facts = read_changes(graph, add, options, removes=False)
    given = read_all_names(facts, options, *name_files)
    refuse_unused(options, {*facts.skipped, *unwanted.skipped}, paths[0])
    lost, gained = resolve(graph, unwanted, [], removes=True), resolve(graph, facts, given, removes=False)

    entity, relation, triples = _Numbering(graph.entity_ids), _Numbering(graph.relation_ids), graph.triples()
    gone, dropped = _numbered(lost.triples, entity, relation, entity), entity(lost.entities)
    _refuse_absent(graph, lost.entities, dropped < graph.num_entities)
    _refuse_absent(graph, lost.triples, _among(gone, triples))
    added = np.unique(_numbered(gained.triples, entity, relation, entity), axis=0)
    declared = np.append(np.setdiff1d(graph.declared(), dropped), entity(gained.entities))
    is_dropped = _is_used(len(entity), dropped)
    is_gone = (_among(triples, gone) | is_dropped[triples[:, 0]] | is_dropped[triples[:, 2]]) & ~_among(triples, added)
    added = added[~_among(added, triples)]
    now = np.concatenate([triples[~is_gone], added])
    if not len(now):
        raise DkplmError(f"{graph.path}: would have no triple left. Remove fewer, or add others.")

    was_used = _is_used(len(entity), dropped, triples[is_gone][:, ::2])
    is_used = _is_used(len(entity), now[:, ::2], declared)
    entity_ids, entity_source, entity_row = entity.keep(was_used, is_used, "entities")
    was_used, is_used = (_is_used(len(relation), rows[:, 1]) for rows in (triples[is_gone], now))
    relation_ids, relation_source, relation_row = relation.keep(was_used, is_used, "relations")
    rows = np.stack([entity_row[now[:, 0]], relation_row[now[:, 1]], entity_row[now[:, 2]]])
    losers = entity_row[np.unique(triples[is_gone][:, ::2])]
    log.info("Triples: %s removed and %s added.", f"{is_gone.sum():,}", f"{len(added):,}")
    del triples, now

    names, values = [*given, _stored_names(graph, given, entity_row)], _values(graph, lost, gained, entity_ids)
    notes = {"skipped": dict(Counter(graph.skipped) + facts.skipped), "id_types": graph.id_types}
    ids = entity_ids, relation_ids
    new = write_graph(out, rows, entity_row[declared], *ids, names, facts.fallback_names, values, notes)
    sources = {"entity_source": entity_source, "relation_source": relation_source}
    return Update(graph=new, added=rows[:, rows.shape[1] - len(added) :].T, losers=losers[losers >= 0], **sources)
