import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import dkplm
from benchmarks import commands

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(scope="package")
def tutorial(tmp_path_factory):
    """The folder in which the tutorial's commands have run."""
    folder = shutil.copytree(DOCS / "sample", tmp_path_factory.mktemp("tutorial") / "sample")
    blocks = re.findall(
        r"^```bash\n(.*?)^```$", (DOCS / "ontology-to-facts.md").read_text(encoding="utf-8"), re.S | re.M
    )
    with chdir(folder):
        for line in "".join(blocks).replace("\\\n", "").splitlines():
            program, *words = shlex.split(line)
            assert program == "dkplm"
            commands.dkplm(*words, log=folder / "log")
    return folder


@pytest.fixture(scope="package")
def model(tutorial):
    return dkplm.load(tutorial / "relations")
