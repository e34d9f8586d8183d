"""A JSON Lines log with at most one line a step, however often the run is resumed."""

import json
import os
from pathlib import Path
from typing import Any

from dkplm.core.atomic import staged


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, up_to: int) -> list[dict[str, Any]]:
        if not self.path.exists():
            return []
        # What follows the last line break is empty, or a line that a kill cut short.
        rows = map(json.loads, self.path.read_text(encoding="utf-8").split("\n")[:-1])
        return [row for row in rows if row["step"] <= up_to]

    def rewrite(self, rows: list[dict[str, Any]]) -> None:
        with staged(self.path) as stage:
            stage.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

    def append(self, row: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
