from dkplm.data.chunks import in_chunks


def test_a_chunk_ends_at_its_count_or_its_size():
    words = ["a", "bb", "cccc", "d", "e", "f", "g"]
    assert list(in_chunks(words, 4)) == [words[:4], words[4:]]
    assert list(in_chunks(words, size=3, size_of=len)) == [["a", "bb"], ["cccc"], ["d", "e", "f"], ["g"]]
    assert list(in_chunks(words, 2, size=4, size_of=len)) == [["a", "bb"], ["cccc"], ["d", "e"], ["f", "g"]]
    assert list(in_chunks([], 2)) == []
