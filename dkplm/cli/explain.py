"""The commands that show a model's facts: `explain` and `relevance`."""

from json import dumps
from pathlib import Path

from dkplm.cli.use import Loading
from dkplm.core.atomic import refuse_existing, staged
from dkplm.core.errors import DkplmError, excerpt
from dkplm.inference.explain.explanation import TOP_FACTS


def _span(text: str, name: str) -> tuple[int, int]:
    if name not in text or not name:
        raise DkplmError(f"--mark {excerpt(name)} does not occur in {excerpt(text)}. Spell it as the text does.")
    return text.index(name), text.index(name) + len(name)


def explain(
    model: str,
    texts: list[str],
    /,
    *,
    mark: tuple[str, ...] = (),
    question: str | None = None,
    pair: str | None = None,
    top: int = TOP_FACTS,
    json: bool = False,
    html: Path | None = None,
    loading: Loading,
) -> None:
    """Link a text, and show the facts that the model chose for each mention, with its prediction if it has a task.

    Args:
        model: A model's folder or hub id, or a run.
        texts: One text, or more to set side by side.
        mark: The words of the span to type, or of the head and the tail. By default, the first mentions.
        question: For a qa model, the question to ask of the text.
        pair: For a model that classifies pairs, the second text.
        top: How many of each entity's facts to list, or 0 for all. The rest are counted.
        json: Print JSON in place of tables.
        html: Write a page to this file in place of tables.
    """
    if not texts:
        raise DkplmError("There is no text to explain. Give one after the model, in quotes.")
    if html:
        refuse_existing(html)
    fields = {"question": question, "text_pair": pair}
    rows = [{"text": text, "spans": [_span(text, name) for name in mark] or None, **fields} for text in texts]
    result = loading.load(model).explain_many(rows, top)
    if html:
        with staged(html, new=True) as stage:
            stage.write_text(result.html(), encoding="utf-8", errors="replace")
    if json:
        print(dumps(result.to_json() if len(texts) > 1 else result.to_json()[0], indent=2, ensure_ascii=False))
    else:
        print(f"Wrote {html}." if html else result)


def relevance(model: str, /, *, dev: Path, test: Path, loading: Loading) -> None:
    """Score a model's choice of facts against files that mark facts as relevant or not.

    Args:
        model: A model's folder or hub id, or a run.
        dev: The rows that choose the threshold on importance.
        test: The rows to score with that threshold.
    """
    predictor = loading.load(model)
    from dkplm.inference.explain.relevance import relevance

    print(dumps(relevance(predictor, dev, test), indent=2))
