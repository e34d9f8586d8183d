"""The UMLS Metathesaurus: concepts' names in MRCONSO.RRF, and their relations in MRREL.RRF. RxNorm is alike."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dkplm.core.errors import DkplmError, RecordError, excerpt
from dkplm.core.progress import tracked
from dkplm.data.files import InputFile, stored_as
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import NEGATED, Facts, Triple
from dkplm.graph.readers.spelling import IS_A

_CONSO_FIELDS, _REL_FIELDS = 18, 16
_SUPPRESSED = ("O", "E", "Y")
_LANGUAGES = {
    **{"ar": "ARA", "cs": "CZE", "da": "DAN", "de": "GER", "el": "GRE", "en": "ENG", "es": "SPA", "et": "EST"},
    **{"eu": "BAQ", "fi": "FIN", "fr": "FRE", "he": "HEB", "hr": "SCR", "hu": "HUN", "it": "ITA", "ja": "JPN"},
    **{"ko": "KOR", "lv": "LAV", "nl": "DUT", "no": "NOR", "pl": "POL", "pt": "POR", "ru": "RUS", "sv": "SWE"},
    **{"tr": "TUR", "uk": "UKR", "zh": "CHI"},
}
_INVERSES = {"inverse_isa": "isa", "PAR": "CHD", "RB": "RN", "QB": "AQ"}
"""The file states each fact in both directions. These are turned round, so that the two rows give one triple."""
_LABELS = {
    **{IS_A: "is a", "CHD": "child of", "RN": "narrower than", "AQ": "allowed qualifier of", "SIB": "sibling of"},
    **{"RO": "related to", "RQ": "possibly synonymous with", "RL": "similar to", "SY": "synonymous with"},
}


def rrf_files(folder: Path) -> list[Path]:
    """The relations and the names of the release that a folder holds, if it holds one."""
    pairs = ([stored_as(folder / f"{prefix}{kind}.RRF") for kind in ("REL", "CONSO")] for prefix in ("MR", "RXN"))
    return next((pair for pair in pairs if pair[0].exists()), [])


def read_umls(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Reads either file, which its number of fields tells apart, or both from their folder."""
    if path.is_dir():
        for file in rrf_files(path) or [path / "MRREL.RRF"]:
            read_umls(file, facts, options)
        return
    rows = _rows(path)
    if (first := next(rows, None)) is None:
        return
    if len(first) == _REL_FIELDS:
        facts.add(_relations(chain([first], rows), facts))
        report_reading(path, "UMLS relations (MRREL), each from its second concept to its first")
    else:
        language = _LANGUAGES.get(options.language, options.language.upper())
        _add_names(path, chain([first], rows), facts, language)
        report_reading(path, f"UMLS names (MRCONSO) in {language}")


def _rows(path: Path) -> Iterator[list[str]]:
    """Fields are never quoted, and a bar follows each."""
    widths = [_REL_FIELDS, _CONSO_FIELDS]
    for line, text in tracked(InputFile(path).filled_lines(), f"Reading {path}", "rows"):
        fields = text.strip().split("|")
        if len(fields) - 1 in widths and not fields[-1]:
            fields.pop()
        if len(fields) not in widths or not (fields[0] or (fields[1] and len(fields) == _REL_FIELDS)):
            layouts = f"MRREL has {_REL_FIELDS} fields and MRCONSO {_CONSO_FIELDS}, each followed by a bar"
            cause = f"found {excerpt(text)}, but {layouts}. Check that it is one of the two, and whole."
            raise RecordError(path, f"line {line}", cause)
        widths = [len(fields)]
        if fields[0] not in ("CUI", "CUI1", "RXCUI", "RXCUI1"):
            yield fields


def _relations(rows: Iterator[list[str]], facts: Facts) -> Iterator[Triple]:
    """A row gives the relation that its second concept has to its first."""
    for first, _, _, general, second, _, _, specific, *_, suppress, _ in rows:
        if suppress in _SUPPRESSED:
            facts.skipped["obsolete or suppressed"] += 1
        elif general == "XR":
            facts.skipped[NEGATED] += 1
        elif first == second or not (first and second) or general in ("", "DEL"):
            facts.skipped["not between two concepts"] += 1
        else:
            head, relation, tail = second, specific or general, first
            if relation in _INVERSES:
                head, relation, tail = tail, _INVERSES[relation], head
            relation = IS_A if relation == "isa" else relation
            if relation not in facts.relations:
                facts.fallback_names.relation_labels.add(relation, _LABELS.get(relation, relation.replace("_", " ")))
            yield head, relation, tail


def _add_names(path: Path, rows: Iterator[list[str]], facts: Facts, wanted: str) -> None:
    """A concept's preferred name is its label. One that has none takes its first name."""
    languages = set()
    for concept, language, status, _, form, _, is_preferred, *_, source, kind, _, name, _, suppress, _ in rows:
        languages.add(language)
        if suppress in _SUPPRESSED:
            facts.skipped["obsolete or suppressed"] += 1
        elif language == wanted:
            facts.add_entity(concept)
            # RxNorm marks no name as preferred. Each concept has one of its own that is not a synonym.
            is_rxnorms = not status and source == "RXNORM" and kind not in ("SY", "TMSY", "PSN", "ET")
            is_label = is_rxnorms or (status, form, is_preferred) == ("P", "PF", "Y")
            names = facts.names if is_label else facts.neutral_names
            names.labels.add(concept, name)
    if wanted not in languages:
        raise DkplmError(f"{path}: has no names in {wanted}. Give --language one of {excerpt(sorted(languages), 200)}.")
