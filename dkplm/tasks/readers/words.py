"""Words, in scripts that are written with spaces and in those that are not."""

import re

_CJK = r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_THAI_LAO_TIBETAN_BURMESE_KHMER = r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"

UNSPACED = re.compile(f"[{_CJK}{_THAI_LAO_TIBETAN_BURMESE_KHMER}]")
"""One character of a script that has no spaces between words."""

TAGGED_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
"""A word of raw text, for a tagger: a run of letters and digits, a mark, or a Chinese or Japanese character."""


def split_words(text: str) -> list[str]:
    """Splits at white space, and around each character of an unspaced script."""
    return (text if text.isascii() else UNSPACED.sub(r" \g<0> ", text)).split()
