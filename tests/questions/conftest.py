import pytest

from dkplm.api import graphs

FILMS = """
@prefix : <http://example.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:tide :directedBy :north ; :starring :heron, :plover ; :year 1994 ; rdfs:label "Low Tide" .
:mast :directedBy :north ; :starring :heron ; :year 2001 ; rdfs:label "The Mast" .
:reef :directedBy :south ; :starring :heron, :tern ; :year 1994 ; rdfs:label "Reef" .
:buoy :starring :tern ; :year 1987 ; rdfs:label "Buoy" .
:north :bornIn :varn ; rdfs:label "North Studio" .
:south :bornIn :ossel ; rdfs:label "South Studio" .
:heron rdfs:label "Heron" . :plover rdfs:label "Plover" . :tern rdfs:label "Tern" .
:varn rdfs:label "Port Varn" . :ossel rdfs:label "Ossel Quay" .
"""


@pytest.fixture(scope="session")
def films(tmp_path_factory):
    """A model-written graph whose years are literal values."""
    folder = tmp_path_factory.mktemp("films")
    (folder / "films.ttl").write_text(FILMS, encoding="utf-8")
    return graphs.build([folder / "films.ttl"], folder / "graph")
