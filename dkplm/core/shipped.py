"""The recipes and DeepSpeed configs that come with the package. The folder holds links to the repository's own."""

from pathlib import Path

from dkplm.core.errors import DkplmError

_ROOT = Path(__file__).parents[1] / "shipped"


def find_file(name: str, kind: str, suffix: str) -> Path:
    """The user's file or, where there is none, ours: `zero2`, `zero2.json` and `ds_configs/zero2.json` all name it."""
    if Path(name).is_file():
        return Path(name)
    ours = {file.stem: file for file in sorted((_ROOT / kind).glob(f"*{suffix}"))}
    if file := ours.get(name.removeprefix(f"{kind}/").removesuffix(suffix)):
        return file
    raise DkplmError(f"{name}: no such file. Check the path, or name one of ours: {', '.join(ours)}.")
