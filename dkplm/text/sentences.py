"""Where sentences begin, and which line breaks only wrap a line."""

import re
from itertools import pairwise

WIDEST_WRAP = 200
"""Characters. A text with longer lines has a paragraph a line."""
FULL_LINE = 0.8
"""A wrapped line and the word after it reach this share of the widest line, even where letters differ in width."""

_END = re.compile(r"""[.!?…।؟\n。！？](?:(?<=[\n。！？])["'”’」』）]*+\s*+|["'”’»)\]]*+\s++)""")
_BEFORE_WORD = r"(?<![^\s(\[\"“.-])"
_ABBREVIATION = re.compile(
    rf"{_BEFORE_WORD}(?:[^\W\d]|Mr|Mrs|Ms|Dr|Prof|St|Ste|Mt|Ft|Jr|Sr|Gen|Col|Lt|Sgt|Capt|Maj|Adm|Gov|Sen|Rep|Rev|Fr|Hon"
    r"|Pres|Inc|Ltd|Co|Corp|Bros|Dept|Univ|Ph|No|no|Vol|vol|Fig|fig|Op|vs|cf|ca|al|pp|approx|est|lit|incl|esp|viz|feat"
    r"|Jan|Feb|Aug|Sept|Oct|Nov|Dec) ?\Z"
)
_SHORT_WORD = re.compile(rf"{_BEFORE_WORD}[^\W\d]{{1,4}} ?\Z")
_ASIDE = re.compile(r"\([^()\n]{1,80}\)|\[[^\[\]\n]{1,80}\]")
_PARAGRAPH = re.compile(r"(?>^[^\S\n]*+\S.*+\n?)++", re.MULTILINE)
_STOP = re.compile(r"""[.!?…।؟]["'”’»)\]]*+(?!\S)|[。！？]""")
_UNFINISHED = re.compile(r"(?:\b(?:an?|and|as|at|by|for|from|in|is|of|on|or|the|to|was|with)|,)\Z")
_ITEM = re.compile(r"\s*(?:[-*•+#]+|\d{1,2}[.)])\s|\s*\|")


def _unwrapped_paragraph(paragraph: re.Match[str], cased: bool) -> str:
    lines = paragraph[0].split("\n")
    width = max(len(line.rstrip()) for line in lines)
    # Lines with no full stop among them are a list, or headings.
    is_prose = width <= WIDEST_WRAP and "\t" not in paragraph[0].strip() and _STOP.search(paragraph[0])
    has_items, pieces = sum(bool(_ITEM.match(line)) for line in lines) > 1, []
    for line, below in pairwise(lines):
        words, ahead = line.rstrip(), "".join(below.split(maxsplit=1)[:1])
        is_full = is_prose and len(words) + 1 + len(ahead) > FULL_LINE * width and " " in words.lstrip()
        goes_on = is_full or (cased and ahead[:1].islower()) or _UNFINISHED.search(words[-6:])
        is_wrap = ahead and goes_on and not (has_items and _ITEM.match(below))
        pieces.append(words.ljust(len(line) + 1) if is_wrap else f"{line}\n")
    return "".join([*pieces, lines[-1]])


def unwrapped(text: str) -> str:
    """The text with spaces for the line breaks of hard-wrapped prose. Offsets do not move."""
    if "\n" not in text:
        return text
    cased = not text.islower()
    return _PARAGRAPH.sub(lambda paragraph: _unwrapped_paragraph(paragraph, cased), text)


def sentence_starts(text: str) -> list[int]:
    """The offset of each sentence but the first."""
    starts, text, cased = [], unwrapped(text), not text.islower()
    # No sentence ends in the middle of a short aside, such as "(pop. Quito 2m)".
    asides = {at for aside in _ASIDE.finditer(text) if "." in aside[0] for at in range(*aside.span())[1:]}
    for end in _END.finditer(text):
        stop, start = end.span()
        if start == len(text) or text[start] in ",;:.)" or start in asides:
            continue
        if cased and text[start].islower() and text[stop] not in "。！？" and "\n" not in end[0]:
            continue
        # Before a number, a short word is an abbreviation more often than a sentence's last.
        patterns = (_ABBREVIATION, _SHORT_WORD) if text[start].isdigit() else (_ABBREVIATION,)
        if text[stop] != "." or "\n" in end[0] or not any(one.search(text, max(stop - 7, 0), stop) for one in patterns):
            starts.append(start)
    return starts
