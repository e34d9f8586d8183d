"""import-linter sees imports. This also sees a module that is named in a string."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_model_names_no_package_below_it():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    below = "|".join(layers[: layers.index("model")])
    assert "integration" in below
    pattern = re.compile(rf"dkplm[./](?:{below})\b|resolve_name|import_module|__import__")
    files = list((ROOT / "dkplm" / "model").rglob("*.py"))
    assert files
    assert {file: found for file in files if (found := pattern.findall(file.read_text(encoding="utf-8")))} == {}
