"""`dkplm compare`."""

from dkplm.cli.recipes import parse
from dkplm.cli.train import training
from dkplm.finetuning.comparison.options import CompareOptions


def compare(arguments: list[str]) -> None:
    options = parse(CompareOptions, "compare", arguments, recipes="finetune")
    with training():
        from dkplm.finetuning.comparison.job import run_comparison

        if report := run_comparison(options):
            print(report)
            if options.html:
                print(f"Wrote {options.html}.")
