"""The `dkplm` command. A subcommand's module is imported only when it runs, so help appears at once."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module

from dkplm.core.errors import DkplmError
from dkplm.core.rendering import EscapingStream, escaped

COMMANDS = {
    "demo": ("train:demo", "run the whole pipeline on a small sample"),
    "teach": ("teach:teach", "go from a graph's files to a model that answers questions"),
    "ask": ("ask:ask", "answer a question from the graph's facts"),
    "serve": ("serve:serve", "serve a model over HTTP, with a page, or as a tool by MCP"),
    "graph build": ("graph:build", "store triples as a graph"),
    "graph embed": ("graph:embed", "fit or import a graph's vectors"),
    "graph update": ("graph:update", "add and remove facts, in a graph or a model"),
    "graph info": ("graph:info", "describe a graph"),
    "graph profile": ("graph:profile", "set how the linker treats a graph's names"),
    "link": ("link:link", "find a graph's entities in text"),
    "shards build": ("shards:build", "turn a corpus into training shards"),
    "shards info": ("shards:info", "describe shards"),
    "shards verify": ("shards:verify", "check every byte of shards"),
    "pretrain": ("train:pretrain", "pre-train on shards"),
    "finetune": ("train:finetune", "fine-tune on a task"),
    "compare": ("train:compare", "test whether a graph helps a task"),
    "export": ("use:export", "write a model folder that needs nothing else"),
    "evaluate": ("use:evaluate", "score a model on a labelled file"),
    "predict": ("use:predict", "write a model's predictions"),
    "extract": ("use:extract", "write the facts that raw text states"),
    "fill": ("ask:fill", "answer a [MASK] in a text from the graph's facts"),
    "explain": ("explain:explain", "show the facts that a model chose for a text"),
    "relevance": ("explain:relevance", "score that choice against facts marked relevant"),
}
TAKE_RAW_ARGUMENTS = {"pretrain", "finetune", "compare"}
"""These read a recipe before they parse their flags."""


def usage(group: str = "") -> str:
    rows = [f"  {name:<15}{summary}" for name, (_, summary) in COMMANDS.items() if name.startswith(group)]
    return "\n".join(["usage: dkplm COMMAND [--help]", "", "commands:", *rows])


@contextmanager
def user_errors() -> Iterator[None]:
    """Ends the process with one line for a fault that the user can fix."""
    try:
        yield
    except BrokenPipeError:
        raise SystemExit(141) from None
    except (DkplmError, OSError) as error:
        raise SystemExit(escaped(f"error: {error}")) from None
    except ModuleNotFoundError as error:
        if error.name != "deepspeed":
            raise
        raise SystemExit("error: training needs DeepSpeed, which dkplm installs only on Linux. Train there.") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def log_to_stderr() -> None:
    logger = logging.getLogger("dkplm")
    logger.handlers = [logging.StreamHandler(EscapingStream(sys.stderr))]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run(name: str, arguments: list[str]) -> None:
    import tyro

    from dkplm.cli.flags import run_with_flags

    module, function = COMMANDS[name][0].split(":")
    command = getattr(import_module(f"dkplm.cli.{module}"), function)
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON can hold half of an emoji, which is written back as the same escape.
        sys.stdout.reconfigure(errors="backslashreplace")
    with user_errors(), redirect_stdout(EscapingStream(sys.stdout)):
        if name in TAKE_RAW_ARGUMENTS:
            command(arguments)
        else:
            style = tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes
            run_with_flags(command, arguments, prog=f"dkplm {name}", config=style)


def main(argv: Sequence[str] | None = None) -> None:
    # `deepspeed --module dkplm pretrain` puts this flag before the command. The rank is in the environment too.
    words = [word for word in (sys.argv[1:] if argv is None else argv) if not word.startswith("--local_rank=")]
    for length in (2, 1):
        if (name := " ".join(words[:length])) in COMMANDS:
            run(name, words[length:])
            return
    asked = " ".join(word for word in words[:2] if word not in ("-h", "--help"))
    if asked and not any(name.startswith(f"{asked} ") for name in COMMANDS):
        raise SystemExit(f"error: there is no command {asked!r}.\n{usage()}")
    print(usage(asked))
