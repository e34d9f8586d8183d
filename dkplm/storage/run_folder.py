"""A run's folder. It records what the run was started with, so that it cannot be resumed with other inputs."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkplm.core.atomic import write_json
from dkplm.core.errors import DkplmError
from dkplm.core.lease import PREFIX
from dkplm.data.formats import Format
from dkplm.saved.files import WEIGHTS_FILE
from dkplm.storage.checkpoints import Checkpoints
from dkplm.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig

logger = logging.getLogger(__name__)

FORMAT = Format(kind="run", file="run.json", version=1, made_by="dkplm pretrain")
ROWS_FOLDER = ".rows"
"""Fine-tuning's prepared rows, which are written before the run starts and removed when it ends."""


class RunFolder:
    """`identity` holds what a resume must match, keyed by the names that messages use. `schedule` may change."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)

    def exists(self) -> bool:
        return (self.path / FORMAT.file).is_file()

    def has_weights(self) -> bool:
        """A run that stopped before its first checkpoint has none, and may be started again with any settings."""
        return self.exists() and (bool(self.checkpoints.steps()) or (self.path / WEIGHTS_FILE).exists())

    def is_unfinished(self) -> bool:
        """Whether its weights are in checkpoints. A pre-training run's always are."""
        return self.exists() and not (self.path / WEIGHTS_FILE).exists()

    def refuse_foreign(self) -> None:
        """Raises if the path holds anything but a run."""
        if self.path.exists() and not self.exists():
            ours = (PREFIX, ROWS_FOLDER, f".{FORMAT.file}.")
            if not self.path.is_dir() or any(not file.name.startswith(ours) for file in self.path.iterdir()):
                raise DkplmError(f"{self.path}: already exists and is not a run. Name another --out.")

    def read(self) -> dict[str, Any]:
        return FORMAT.read(self.path)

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
        FORMAT.write(self.path, {"identity": identity, "schedule": schedule})
        tokenizer.save(self.path)
        write_json(self.path / "config.json", config.to_diff_dict())
