import json
import pickle
from unittest import mock

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoTokenizer, XLMRobertaConfig, XLMRobertaTokenizer

from dkplm.core.errors import DkplmError
from dkplm.text import encoding
from dkplm.text.tokenizer import Tokenizer
from tests.text.support import BERT, ROBERTA, tokenizer

both = pytest.mark.parametrize("name", [BERT, ROBERTA])
WORDS = st.sampled_from(
    ["Ada", "Zoë", "Zoe\u0308", "İzmir", "😀", "👩‍👩‍👧", "東京", "서울", "مصر", "ﬁn", "x" * 120, "[SEP]"]
)
GAPS = st.sampled_from([" ", "  ", "\n", "\t ", "\u00a0", " , "])


@both
def test_ids_are_the_backbones(name):
    ours, theirs = tokenizer(name), AutoTokenizer.from_pretrained(name)
    texts = ["Zoë  visited 東京 😀.", "Again " * 600]
    first, second = (tokens.ids.tolist() for tokens in ours.encode(texts))
    assert [ours.cls_id, *first, *ours.between, *second, ours.sep_id] == theirs(*texts)["input_ids"]
    assert (ours.mask_id, ours.pad_id, ours.vocab_size) == (theirs.mask_token_id, theirs.pad_token_id, len(theirs))
    assert (ours.special_ids, ours.max_length) == (sorted(theirs.all_special_ids), 512)


@both
@given(words=st.lists(st.tuples(WORDS, GAPS), min_size=1, max_size=8))
def test_a_words_span_holds_exactly_its_tokens(name, words):
    (tokens,) = tokenizer(name).encode(["".join(word + gap for word, gap in words)])
    at, before = 0, ""
    for word, gap in words:
        first, last = tokens.span(at, at + len(word))
        alone, spaced = (t.ids.tolist() for t in tokenizer(name).encode([word, f" {word}"]))
        # RoBERTa joins a space to the next word, unless the word has no such piece.
        expected = [spaced, spaced[1:]] if before.endswith(" ") else [alone]
        assert tokens.ids[first:last].tolist() in expected
        assert tokens.starts[first] == at
        at, before = at + len(word) + len(gap), gap


@both
@given(text=st.text(st.characters(), max_size=30), start=st.integers(0, 30), size=st.integers(1, 5))
def test_spans_agree_with_a_scan_of_the_offsets(name, text, start, size):
    (tokens,) = tokenizer(name).encode([text])
    hit = [at for at in range(len(tokens)) if tokens.starts[at] < start + size and start < tokens.ends[at]]
    assert tokens.span(start, start + size) == ((hit[0], hit[-1] + 1) if hit else None)


def ids_and_offsets(tokens):
    return tokens.ids.tolist(), list(zip(tokens.starts.tolist(), tokens.ends.tolist(), strict=True))


SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u180e\u200b\ufeff\0"
PIECES = WORDS | st.sampled_from([" ", " ", "  ", "'s", "'", "ΟΣ", "\u0301", "12", ".", *SPACES]) | st.text(max_size=3)


@both
@settings(max_examples=300)
@given(batches=st.lists(st.lists(st.lists(PIECES, max_size=12).map("".join), max_size=3), max_size=4))
def test_remembering_and_forgetting_words_changes_nothing(name, batches):
    backend, encode = tokenizer(name)._backend, tokenizer(name).encoder()
    assert encoding.words_are_independent(backend)
    with mock.patch.object(encoding, "CACHE_SIZE", 40):
        for texts in batches:
            expected = [(one.ids, one.offsets) for one in backend.encode_batch(texts, add_special_tokens=False)]
            assert list(map(ids_and_offsets, encode(texts))) == expected


def test_the_memory_of_words_is_bounded(monkeypatch):
    monkeypatch.setattr(encoding, "CACHE_SIZE", 1000)
    encoder = encoding.WordEncoder(tokenizer(BERT)._backend)
    for batch in range(100):
        encoder([" ".join(f"w{batch}x{number}" for number in range(10))])
    assert "w0x0" in encoder._numbers
    assert len(encoder._numbers) < 150


@pytest.mark.parametrize(
    ("name", "added", "options"), [(BERT, ["new york"], {}), (ROBERTA, [], {"add_prefix_space": True})]
)
def test_a_tokenizer_whose_words_depend_on_their_place(tmp_path, name, added, options):
    theirs, text = AutoTokenizer.from_pretrained(name, **options), "Go to new york now"
    theirs.add_tokens(added)
    theirs.save_pretrained(tmp_path)
    AutoConfig.from_pretrained(name).save_pretrained(tmp_path)
    (tokens,) = Tokenizer.load(tmp_path).encode([text])
    expected = theirs(text, add_special_tokens=False, return_offsets_mapping=True)
    assert ids_and_offsets(tokens) == (expected["input_ids"], expected["offset_mapping"])


@both
def test_text_that_spells_a_special_token_stays_text(name):
    (tokens,) = tokenizer(name).encode(["[CLS] [SEP] [MASK] [PAD] <s> </s> <mask> <pad>"])
    assert not set(tokens.ids.tolist()) & set(tokenizer(name).special_ids)


def test_xlm_roberta(tmp_path):
    pieces = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces += [(piece, -5.0) for piece in ("▁", "▁a", "<", ">", "/", "s", "a")] + [("<mask>", 0.0)]
    XLMRobertaTokenizer(vocab=pieces).save_pretrained(tmp_path)
    XLMRobertaConfig(max_position_embeddings=66).save_pretrained(tmp_path)
    loaded = Tokenizer.load(tmp_path)
    (tokens,) = loaded.encode(["a </s>"])
    assert [loaded.vocabulary[id] for id in tokens.ids] == ["▁a", "▁", "<", "/", "s", ">"]
    assert (loaded.family, loaded.between, loaded.max_length) == ("roberta", [2, 2], 64)


@both
def test_a_saved_tokenizer_loads_here_and_in_transformers(name, tmp_path):
    original = tokenizer(name)
    original.save(tmp_path)
    ids = original.encode(["Zoë in 東京"])[0].ids.tolist()
    assert AutoTokenizer.from_pretrained(tmp_path)("Zoë in 東京", add_special_tokens=False)["input_ids"] == ids
    (tmp_path / "config.json").write_text('{"model_type": "dkplm"}')
    loaded = pickle.loads(pickle.dumps(Tokenizer.load(tmp_path)))
    assert (loaded.fingerprint, loaded.family) == (original.fingerprint, original.family)
    assert loaded.encode(["Zoë in 東京"])[0].ids.tolist() == ids


def test_the_fingerprint_follows_the_normaliser_and_not_truncation(tmp_path):
    # Released shards hold these, so a new release of a library must not move them.
    assert [tokenizer(name).fingerprint for name in (BERT, ROBERTA)] == ["55f3738cf5c2d64b", "be0e9b9491f621ce"]
    tokenizer(BERT).save(tmp_path)
    file = str(tmp_path / "tokenizer.json")
    backend = tokenizers.Tokenizer.from_file(file)
    backend.enable_truncation(2)
    backend.enable_padding(length=9)
    backend.save(file)
    loaded = Tokenizer.load(tmp_path)
    assert (loaded.fingerprint, len(loaded.encode(["a b c"])[0])) == (tokenizer(BERT).fingerprint, 3)
    backend.normalizer.lowercase = False
    backend.save(file)
    assert Tokenizer.load(tmp_path).fingerprint != tokenizer(BERT).fingerprint


@pytest.mark.parametrize(
    ("kind", "cause"), [(None, "no such folder"), ("gpt2", "of type 'gpt2'"), ("bert", "no vocabulary|cannot load")]
)
def test_what_is_no_backbone_is_refused_in_one_line(kind, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(DkplmError, match=cause) as caught:
        Tokenizer.load(tmp_path if kind else tmp_path / "absent")
    assert "\n" not in str(caught.value)
