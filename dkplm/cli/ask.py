"""The commands that answer from a graph: `ask` and `fill`."""

from dataclasses import asdict
from json import dumps
from pathlib import Path

from dkplm.cli.use import Loading, Reading
from dkplm.core.atomic import refuse_existing
from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.files import check_readable
from dkplm.data.tables import memory_records
from dkplm.inference.output import write_lines
from dkplm.questions.answers import describe


def _mentions(text: str, given: tuple[str, ...]) -> dict[str, str] | None:
    """An id may hold "=" too, so a name is the longest start of NAME=ID that the text has."""
    mentions = {}
    for one in given:
        cuts = [at for at, character in enumerate(one) if character == "=" and at and one[:at].lower() in text.lower()]
        if not cuts:
            raise DkplmError(f"--mention is {excerpt(one)}. Give NAME=ID, with the name spelt as in the text.")
        mentions[one[: cuts[-1]]] = one[cuts[-1] + 1 :]
    return mentions or None


def ask(
    model: str,
    question: str | None = None,
    /,
    *,
    mention: tuple[str, ...] = (),
    json: bool = False,
    file: Path | None = None,
    out: Path | None = None,
    reading: Reading,
    loading: Loading,
) -> None:
    """Answer a question from the graph, with the facts behind each answer, or say why there is no answer.

    Args:
        model: A model from `dkplm teach`, a pre-trained model or run, or one fine-tuned with --task ask.
        question: In plain English, in quotes.
        mention: Entities of the question as NAME=ID, such as "Ada Lovelace=Q7259". By default, the linker finds them.
        json: Print JSON, with every answer.
        file: Questions, one a line or as rows of question and perhaps mentions. Each gets a line of JSON.
        out: The file to write those lines to. By default, standard output.
    """
    if (question is None) == (file is None) or (file and mention) or (out and not file):
        raise DkplmError("Give either a question in quotes, with any --mention, or --file, with any --out.")
    if question is not None:
        mentions = _mentions(question, mention)
        result = loading.load(model).ask(question, mentions)
        print(dumps(result, indent=2, ensure_ascii=False) if json else describe(result))
    elif file:
        check_readable(file)
        if out:
            refuse_existing(out)
        write_lines(loading.load(model).ask_stream(file, **asdict(reading)), out)


def fill(
    model: str,
    text: str,
    /,
    *,
    mention: tuple[str, ...] = (),
    top: int = 5,
    json: bool = False,
    loading: Loading,
) -> None:
    """Answer the [MASK] in a text with entities of the graph, each with its probability and the fact behind it.

    Args:
        model: A pre-trained model or run.
        text: A text with one [MASK], which stands for a whole entity.
        mention: Entities of the text as NAME=ID, such as "Ada Lovelace=Q7259". By default, the linker finds them.
        top: How many answers to give.
        json: Print JSON in place of a table.
    """
    records = memory_records([{"text": text, "mentions": _mentions(text, mention)}])
    loaded = loading.load(model)
    from dkplm.inference import ask

    [(answers, reason)] = ask.fill(loaded, records, top)
    print(dumps(answers, indent=2, ensure_ascii=False) if json else ask.describe(answers, reason))
