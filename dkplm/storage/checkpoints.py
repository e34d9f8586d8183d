"""A run's folder of ZeRO checkpoints. One counts only when every rank has written it and its checksums hold."""

import logging
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from dkplm.core.atomic import flush, staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import file_checksum
from dkplm.core.precision import Precision
from dkplm.data.files import read_json
from dkplm.data.formats import Format

if TYPE_CHECKING:
    from dkplm.storage.zero_files import ZeroState

logger = logging.getLogger(__name__)

FORMAT = Format(kind="checkpoint", file="checkpoint.json", version=1, made_by="dkplm pretrain")


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def stage(self, step: int) -> Path:
        return self.folder / f"step-{step}.partial"

    def steps(self) -> list[int]:
        """Oldest first."""
        matches = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def seal(self, step: int, rank: int) -> None:
        """Flushes the files that this rank staged, and notes their checksums."""
        from dkplm.storage.zero_files import rank_of

        files = [file for file in self.stage(step).glob("*.pt") if rank_of(file) == rank]
        for file in files:
            flush(file)
        write_json(self.stage(step) / f"rank-{rank}.json", {file.name: file_checksum(file) for file in files})

    def is_sealed(self, step: int, ranks: int) -> bool:
        return len(list(self.stage(step).glob("rank-*.json"))) == ranks

    def commit(self, step: int, ranks: int) -> None:
        """Gives a checkpoint its final name. Raises unless every rank has sealed its files."""
        stage = self.stage(step)
        checksums: dict[str, int] = {}
        for rank in range(ranks):
            checksums |= read_json(stage / f"rank-{rank}.json")
            (stage / f"rank-{rank}.json").unlink()
        FORMAT.write(stage, {"step": step, "ranks": ranks, "checksums": checksums})
        stage.rename(self.path(step))
        # DeepSpeed's own tools look here. We do not, since it could name a damaged checkpoint.
        with staged(self.folder / "latest") as latest:
            latest.write_text(self.path(step).name, encoding="utf-8")

    def prune(self, keep: int, also: Iterable[int] = ()) -> None:
        for step in set(self.steps()[:-keep]) - set(also):
            # Renamed first, so that a half-deleted checkpoint never counts.
            self.path(step).rename(self.stage(step))
        self.remove_partial()

    def remove_partial(self) -> None:
        for path in self.folder.glob("step-*.partial"):
            shutil.rmtree(path)

    def damage(self, step: int, rank: int = 0, ranks: int = 1) -> str | None:
        """What is wrong with this rank's part of a checkpoint's files, if anything."""
        try:
            checksums = FORMAT.read(self.path(step))["checksums"]
        except (DkplmError, KeyError):
            return f"{FORMAT.file} cannot be read"
        for name in sorted(checksums)[rank::ranks]:
            file = self.path(step) / Path(name).name
            if not file.is_file() or file_checksum(file) != checksums[name]:
                return f"{file.name} is missing or altered"
        return None

    def newest_good(self, damage: Callable[[int], str | None] | None = None) -> int | None:
        """None where nothing has been saved."""
        steps = self.steps()
        for step in reversed(steps):
            if (problem := (damage or self.damage)(step)) is None:
                return step
            logger.warning("%s is damaged: %s. Falling back to the checkpoint before it.", self.path(step), problem)
        if steps:
            raise DkplmError(f"{self.folder}: every checkpoint is damaged. Restore one from a copy.")
        return None

    def set_aside_after(self, step: int) -> None:
        """Frees the names of the damaged checkpoints that the run fell back past. They are the user's to delete."""
        for later in (number for number in self.steps() if number > step):
            copies = len(list(self.folder.glob(f"step-{later}.damaged*")))
            self.path(later).rename(self.folder / f"step-{later}.damaged{copies or ''}")

    def precision(self, step: int) -> Precision:
        """The precision that the run had when it saved, which DeepSpeed puts in the names of its files."""
        return "bf16" if any(self.path(step).glob("bf16_*_optim_states.pt")) else "fp32"

    def state(self, step: int) -> "ZeroState":
        from dkplm.storage.zero_files import ZeroState  # It imports torch.

        return ZeroState(self.path(step))
