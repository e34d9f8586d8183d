"""A run's folder: its checkpoints, its logs, and what it was started with, which a resume must match."""

import json
import logging
import math
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkplm.core.atomic import flush, write_json, write_text
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import file_checksum
from dkplm.core.lease import PREFIX
from dkplm.core.precision import Precision
from dkplm.data.files import read_json
from dkplm.data.formats import Format
from dkplm.saved.files import CONFIG_FILE, WEIGHTS_FILE
from dkplm.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig
    from dkplm.storage.zero_files import ZeroState

logger = logging.getLogger(__name__)

RUN = Format(kind="run", file="run.json", version=1, made_by="dkplm pretrain")
CHECKPOINT = Format(kind="checkpoint", file="checkpoint.json", version=1, made_by="dkplm pretrain")
ROWS_FOLDER = ".rows"
"""Fine-tuning's prepared rows, which are written before the run starts and removed when it ends."""


class Checkpoints:
    """One counts only when every rank has written it and its checksums hold."""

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
        CHECKPOINT.write(stage, {"step": step, "ranks": ranks, "checksums": checksums})
        stage.rename(self.path(step))
        # DeepSpeed's own tools look here. We do not, since it could name a damaged checkpoint.
        write_text(self.folder / "latest", self.path(step).name)

    def prune(self, keep: int, also: int | None) -> None:
        for step in set(self.steps()[:-keep]) - {also}:
            # Renamed first, so that a half-deleted checkpoint never counts.
            self.path(step).rename(self.stage(step))
        self.remove_partial()

    def remove_partial(self) -> None:
        for path in self.folder.glob("step-*.partial"):
            shutil.rmtree(path)

    def damage(self, step: int, rank: int = 0, ranks: int = 1) -> str | None:
        """What is wrong with this rank's part of a checkpoint's files, if anything."""
        try:
            checksums = CHECKPOINT.read(self.path(step))["checksums"]
        except (DkplmError, KeyError):
            return f"{CHECKPOINT.file} cannot be read"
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


class MetricsLog:
    """A JSON Lines log with at most one line a step, however often the run is resumed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, up_to: float = math.inf) -> list[dict[str, Any]]:
        if not self.path.exists():
            return []
        # What follows the last line break is empty, or a line that a kill cut short.
        rows = map(json.loads, self.path.read_text(encoding="utf-8").split("\n")[:-1])
        return [row for row in rows if row["step"] <= up_to]

    def cut_after(self, step: int) -> None:
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in self.read(step)))

    def append(self, row: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row) + "\n")
            stream.flush()
            os.fsync(stream.fileno())


class RunFolder:
    """`identity` holds what a resume must match, keyed by the names that messages use. `schedule` may change."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self.metrics, self.validation = MetricsLog(path / "metrics.jsonl"), MetricsLog(path / "validation.jsonl")

    def exists(self) -> bool:
        return (self.path / RUN.file).is_file()

    def has_weights(self) -> bool:
        """A run that stopped before its first checkpoint has none, and may be started again with any settings."""
        return self.exists() and (bool(self.checkpoints.steps()) or (self.path / WEIGHTS_FILE).exists())

    def is_unfinished(self) -> bool:
        """Whether its weights are in checkpoints. A pre-training run's always are."""
        return self.exists() and not (self.path / WEIGHTS_FILE).exists()

    def refuse_foreign(self) -> None:
        """Raises if the path holds anything but a run."""
        if self.path.exists() and not self.exists():
            ours = (PREFIX, ROWS_FOLDER, f".{RUN.file}.")
            if not self.path.is_dir() or any(not file.name.startswith(ours) for file in self.path.iterdir()):
                raise DkplmError(f"{self.path}: already exists and is not a run. Name another --out.")

    def read(self) -> dict[str, Any]:
        return RUN.read(self.path)

    def refuse_changes(self, identity: dict[str, Any]) -> None:
        stored = self.read()["identity"]
        for name, value in identity.items():
            if stored.get(name) != value:
                raise DkplmError(
                    f"{self.path}: this run was started with another {name} ({stored.get(name)}, now {value}). "
                    "Give the same to resume it, or start a new run from its weights with --init and another --out."
                )

    def record(
        self, identity: dict[str, Any], schedule: dict[str, float], config: "DkplmConfig", tokenizer: Tokenizer
    ) -> None:
        if self.has_weights():
            for name, before in self.read()["schedule"].items():
                if before != schedule[name]:
                    logger.info(
                        "The %s changed from %s to %s. The schedule is recomputed.", name, before, schedule[name]
                    )
        RUN.write(self.path, {"identity": identity, "schedule": schedule})
        tokenizer.save(self.path)
        write_json(self.path / CONFIG_FILE, config.to_diff_dict())

    def rewind(self, step: int) -> None:
        """Discards what the run did after that step. At step 0 it starts anew, perhaps with other settings."""
        self.checkpoints.remove_partial()
        self.checkpoints.set_aside_after(step)
        for log in (self.metrics, self.validation):
            log.cut_after(step or -1)
