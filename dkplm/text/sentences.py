"""Where sentences begin. A miss or a false alarm only moves the edge of a sample, so simple rules are enough."""

import re

_END = re.compile(r"""[.!?…।؟\n。！？](?:(?<=[\n。！？])["'”’」』）]*+\s*+|["'”’»)\]]*+\s++)""")
_ABBREVIATION = re.compile(
    r"(?<![^\s(\"“.-])(?:[^\W\d]|Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Col|Lt|Sgt|Capt|Gov|Sen|Rep|Rev|Inc|Ltd|Co|Corp|Bros"
    r"|No|no|Vol|vol|Fig|fig|Op|vs|cf|ca|al|pp|approx|Jan|Feb|Aug|Sept|Oct|Nov|Dec) ?\Z"
)


def sentence_starts(text: str) -> list[int]:
    """The offset of each sentence but the first."""
    starts = []
    cased = not text.islower()
    for end in _END.finditer(text):
        stop, start = end.span()
        if start == len(text) or text[start] in ",;:.)":
            continue
        # Both "e.g. this" and a wrapped line go on in lower case.
        if cased and text[start].islower() and text[stop] not in "。！？" and end[0].count("\n") < 2:
            continue
        if text[stop] != "." or "\n" in end[0] or not _ABBREVIATION.search(text, max(stop - 7, 0), stop):
            starts.append(start)
    return starts
