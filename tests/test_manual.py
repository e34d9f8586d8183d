"""Runs the manual's commands and examples as a user would, from a wheel, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from dkplm.data.files import read_json
from tests.launch import free_port
from tests.world import read_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)
    assert found
    return "\n".join(found)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a script with a freshly built wheel ahead of the checkout, and gives its output."""
    folder = tmp_path_factory.mktemp("wheel")
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dkplm-demo*", "out")
    source = shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=litter)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder / "site", source], check=True
    )
    shutil.rmtree(source)
    # An installation has no Triton unless torch brings one, so everything here must work without it.
    [metadata] = distributions(path=[str(folder / "site")])
    assert not [need for need in metadata.requires if need.startswith("triton") and "extra ==" not in need]
    usual = (ROOT / "tests/site/sitecustomize.py").read_text(encoding="utf-8")
    (folder / "site/sitecustomize.py").write_text(f"{usual}import sys\nsys.modules['triton'] = None\n")
    variables = {
        "PATH": f"{folder}/site/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(folder / "site"),
    }

    def shell(script, cwd, program="bash -e"):
        environment = os.environ | variables | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(
            [*program.split(), "-c", script], cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert shell("import dkplm; print(dkplm.__file__)", folder, "python").startswith(str(folder))
    return shell


@pytest.fixture(scope="module")
def demo(shell, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "dkplm-demo", shell("HF_HUB_OFFLINE=1 dkplm demo", folder)


def test_the_demo_needs_no_download_and_shows_that_the_graph_helps(demo):
    folder, output = demo
    scores = [
        read_json(folder / name / "metrics.json")["test"]["strict_accuracy"]
        for name in ("model", "model-without-graph")
    ]
    assert scores[0] > 0.9
    assert scores[1] < 0.5
    assert "ZeRO-2" in output
    answers = re.findall(r"from: (.*)", output)
    assert answers == ["Valparaíso → country → Chile; Chile → capital → Santiago"]
    assert output.endswith("No answer. The question asks for a ranking, which is not supported.\n")


def test_the_wheel_holds_the_servers_page(shell, tmp_path):
    script = "import os, dkplm.serving as it; print(*sorted(os.listdir(it.__path__[0] + '/page')))"
    assert shell(script, tmp_path, "python").split() == sorted(os.listdir(ROOT / "dkplm/serving/page"))  # noqa: PTH208


def test_the_python_page_runs(shell, demo):
    assert "['Europe']" in shell(blocks("docs/python.md", "python"), demo[0], "python")


def test_the_commands_from_a_corpus_to_a_task_run(shell, demo, tmp_path):
    """With the demo's files and its tiny backbone."""
    shutil.copytree(demo[0] / "input", tmp_path, dirs_exist_ok=True)
    for name in ("pretrain", "finetune", "ds_configs"):
        (tmp_path / name).symlink_to(ROOT / name)
    script = blocks("docs/README.md", "bash").replace("FacebookAI/roberta-base", str(demo[0] / "backbone"))
    script = script.replace("deepspeed ", f"deepspeed --master_addr 127.0.0.1 --master_port {free_port()} ")
    assert "Lima (lima)" in shell(script, tmp_path)


def test_the_readme_shows_what_its_commands_print(shell, tmp_path):
    """With a smaller backbone, for speed, which is not as confident."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    lines = blocks("README.md", "console").splitlines()
    quick = "--backbone google/bert_uncased_L-2_H-128_A-2 --questions 12000 --lr 1e-3"
    script = "\n".join(line.removeprefix("$ ") for line in lines if line.startswith("$ "))
    output = shell(script.replace("--out model", f"--out model {quick}"), tmp_path)
    shown = "".join(f"{line}\n" for line in lines[lines.index("...") + 1 :] if not line.startswith("$ "))
    assert re.sub(r"\d+%", "", output).endswith(re.sub(r"\d+%", "", shown))
    printed = shell(blocks("README.md", "python"), tmp_path, "python")
    assert sorted(line.split(" [")[0] for line in printed.splitlines()) == ["Grey Petrel", "Sea Heron"]


def test_the_tutorial_runs_and_the_graph_types_the_unseen_drugs(shell, tmp_path):
    assert "Prediction: antibacterial" in shell(blocks("docs/your-data.md", "bash"), tmp_path)
    assert [mention["entity"] for mention in read_rows(tmp_path / "linked.jsonl")[0]["mentions"]] == [
        "drug:01",
        "sign:pain",
        "sign:fever",
    ]
    assert [row["labels"] for row in read_rows(tmp_path / "predictions.jsonl")] == [["painkiller"], ["antibacterial"]]
    assert "['painkiller']" in shell(blocks("docs/your-data.md", "python"), tmp_path, "python")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / name for name in re.findall(r"\]\(([\w-]+\.md)", index.read_text(encoding="utf-8"))}
    assert linked | {index} == set(ROOT.glob("docs/*.md"))


def test_the_manual_has_at_most_20000_words():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 20_000


def test_each_benchmark_that_the_manual_names_can_be_run():
    names = {
        name for page in PAGES for name in re.findall(r"\bbenchmarks\.([a-z_]+)", page.read_text(encoding="utf-8"))
    }
    assert names
    for name in names:
        assert 'if __name__ == "__main__":' in (ROOT / f"benchmarks/{name}.py").read_text(encoding="utf-8")
