"""`dkplm fill`."""

from json import dumps

from tyro.conf import OmitArgPrefixes

from dkplm.cli.use import Loading
from dkplm.core.errors import DkplmError, excerpt


def _mention(text: str, given: str) -> dict[str, object]:
    """An id may hold "=" too, so the name is the longest start of `given` that the text has."""
    for cut in reversed([at for at, character in enumerate(given) if character == "=" and at]):
        if (start := text.find(given[:cut])) >= 0:
            return {"start": start, "end": start + cut, "entity": given[cut + 1 :]}
    raise DkplmError(f"--mention is {excerpt(given)}. Give NAME=ID, with the name spelt as in the text.")


def fill(
    model: str,
    text: str,
    /,
    *,
    mention: tuple[str, ...] = (),
    top: int = 5,
    json: bool = False,
    loading: OmitArgPrefixes[Loading],
) -> None:
    """Answer the [MASK] in a text with entities of the graph, each with its probability and the fact behind it.

    Args:
        model: A pre-trained model or run.
        text: A text with one [MASK], which stands for a whole entity.
        mention: Entities of the text as NAME=ID, such as "Ada Lovelace=Q7259". By default, the linker finds them.
        top: How many answers to give.
        json: Print JSON in place of a table.
    """
    mentions = [_mention(text, given) for given in mention] or None
    from dkplm.inference.fill import describe

    answers = loading.load(model).fill(text, mentions, top)
    print(dumps(answers, indent=2, ensure_ascii=False) if json else describe(answers))
