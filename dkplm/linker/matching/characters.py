"""Tables of each character's class, hash value and letter counts. A row is filled when it is first needed."""

import hashlib
import re
import unicodedata

import numpy as np

UNSEEN, SPACE, MARK, LETTER, KATAKANA, SYLLABLE, SYMBOL = range(7)
"""A run of LETTER or of KATAKANA is one word. A SYLLABLE or a SYMBOL is a word alone. A MARK joins what precedes it."""

BASE = 0x9E3779B97F4A7C15
"""A word's hash is a polynomial in this, so "ß" and "ss" add up to the same without the text being rewritten."""

KIND = np.zeros(0x110000, np.uint8)
VALUE = np.zeros(0x110000, np.uint64)
"""The polynomial of the character's folded form."""
WIDTH = np.zeros(0x110000, np.uint8)
"""The length of that form."""
TALLY = np.zeros(0x110000, "<u8")
"""Four 16-bit counts that one addition sums: capitals, small letters, letters of any script, and a code of accents."""

# Accents, Hebrew and Arabic vowel points, joiners, soft hyphens and variation selectors: writers often leave them out.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u0640\u00ad\u200c\u200d\ufe00-\ufe0f]")
_SAME = str.maketrans("‘’ʼ`´“”„ıłøđ", "'''''\"\"\"ilod")
_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "YI ")


def _kind(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "M" or _OPTIONAL.match(character) or name.startswith(("HANGUL JUNGSEONG", "HANGUL JONGSEONG")):
        return MARK
    if category[0] == "Z" or category in ("Cc", "Cf", "Pd", "Pc") or character in "·・":
        return SPACE
    if category[0] != "L" and category not in ("Nd", "Nl"):
        return SYMBOL
    if name.startswith("KATAKANA"):
        return KATAKANA
    return SYLLABLE if name.startswith(_UNSPACED) else LETTER


def _code(character: str) -> int:
    return int.from_bytes(hashlib.blake2b(ord(character).to_bytes(4), digest_size=8).digest())


def describe(code: int) -> None:
    """Fills one code point's rows."""
    character = chr(code)
    # "™" and "²" would spell themselves out into the word before them.
    is_sign = unicodedata.category(character) in ("So", "Sk", "No") and not "₀" <= character <= "₉"
    plain = unicodedata.normalize("NFD" if is_sign else "NFKD", character)
    folded = unicodedata.normalize("NFD", plain.casefold()).translate(_SAME)
    kind = _kind(folded[0])
    accents = sum(map(ord, re.findall("[\u0300-\u036f]", plain)))
    folded = "" if kind == SPACE else _OPTIONAL.sub("", folded)
    # An ideograph says about as much as three letters.
    letters = 3 if unicodedata.name(plain[0], "").startswith("CJK UNIFIED") else sum(map(str.isalpha, folded))
    VALUE[code] = sum(_code(part) * BASE**place for place, part in enumerate(folded)) % 2**64
    WIDTH[code] = len(folded)
    TALLY[code] = sum(map(str.isupper, plain)) | sum(map(str.islower, plain)) << 16 | letters << 32 | accents << 48
    KIND[code] = kind
