import re

from dkplm.data.chunks import in_chunks
from dkplm.text.readers.base import sections


def test_a_chunk_ends_at_its_count_or_its_size():
    words = ["a", "bb", "cccc", "d", "e", "f", "g"]
    assert list(in_chunks(words, 4)) == [words[:4], words[4:]]
    assert list(in_chunks(words, size=3, size_of=len)) == [["a", "bb"], ["cccc"], ["d", "e", "f"], ["g"]]
    assert list(in_chunks(words, 2, size=4, size_of=len)) == [["a", "bb"], ["cccc"], ["d", "e"], ["f", "g"]]
    assert list(in_chunks([], 2)) == []


def test_a_section_begins_at_its_opening_and_after_its_closing():
    lines = enumerate(["", "title", "<a", "", "a>", "", "stray", "<a", "<a"], 1)
    assert list(sections(lines, re.compile("<a"), "a>")) == [
        (2, "title"),
        (3, "<a\n\na>"),
        (7, "stray"),
        (8, "<a"),
        (9, "<a"),
    ]
