"""Every folder that we store names its kind and its format version in one JSON file."""

from dataclasses import dataclass
from typing import Any

from dkplm.core.atomic import write_json
from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.files import read_json


@dataclass(frozen=True, kw_only=True)
class Format:
    kind: str
    file: str
    version: int
    """The version that we write. Fields that a later version added are absent from an earlier one."""
    made_by: str
    """The command that makes such a folder, for the message when there is none."""

    def write(self, folder: StrPath, fields: dict[str, Any]) -> None:
        write_json(f"{folder}/{self.file}", {"format": f"dkplm-{self.kind}", "version": self.version, **fields})

    def read(self, folder: StrPath) -> dict[str, Any]:
        """The fields that `write` stored in a local folder or under a URL, in this version or an earlier one."""
        path = f"{str(folder).rstrip('/')}/{self.file}"
        try:
            fields = read_json(path)
        except DkplmError as error:
            if not isinstance(error.__context__, FileNotFoundError | NotADirectoryError):
                raise
            raise DkplmError(
                f"{folder}: not a {self.kind} folder, as it has no {self.file}. "
                f"Check the path, or make one with `{self.made_by}`."
            ) from None
        if not isinstance(fields, dict) or fields.pop("format", None) != f"dkplm-{self.kind}":
            raise DkplmError(f"{path}: does not describe a {self.kind} folder. Make one with `{self.made_by}`.")
        if (version := fields.pop("version", None)) not in range(1, self.version + 1):
            raise DkplmError(f"{path}: has format version {version}, and we read {self.version}. Upgrade dkplm.")
        return fields
