"""`dkplm teach`."""

from pathlib import Path

from dkplm.api import teaching
from dkplm.cli.graph import keywords
from dkplm.cli.train import training
from dkplm.core.errors import excerpt
from dkplm.graph.options import BuildOptions
from dkplm.questions.answers import describe


def teach(files: list[Path], /, *, out: Path, learning: teaching.TeachOptions, reading: BuildOptions) -> None:
    """Go from a graph's files to a model that answers questions. After an interruption, the same command resumes.

    Args:
        files: Any files that `dkplm graph build` reads, or the folder of a built graph.
        out: The model's folder, to be made.
    """
    with training():
        model = teaching.teach(files, out, **keywords(learning, reading))
        for question, answer in teaching.examples(model):
            print(f"\n{question}\n{describe(answer, most=3)}")
        if cryptic := teaching.cryptic_relations(model.graph_of_facts()):
            print(
                f"\n{len(cryptic):,} relation(s) have names too cryptic to be understood: {excerpt(cryptic, 400)}. "
                "Name them with --relation-labels, or teach them with --pairs."
            )
        print(f'\nWrote {out}. Ask it with: dkplm ask {out} "QUESTION"')
