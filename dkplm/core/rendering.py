"""Renders results as HTML or for a terminal. In both, a user's text stays text."""

import io
import re
import shutil
from collections.abc import Iterable
from typing import Any, TextIO

from markupsafe import Markup

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
PAGE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
</head>
<body style="margin: 0">
{body}
</body>
</html>
""")


def fill_template(package: str, template: str, **values: Any) -> str:
    """Renders a file of the package's `templates` folder, and escapes the values."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    return environment.get_template(template).render(values)


def whole_page(title: str, body: str) -> str:
    """A page around what `fill_template` gave. It may run no script and make no outside request."""
    return str(PAGE.format(title=title, body=Markup(body)))


def printable(text: str) -> str:
    """A control character in a user's text would be a command to the terminal, so it is escaped."""
    return "".join(
        c if c.isprintable() or c in "\u200c\u200d" else " " if c.isspace() else ascii(c)[1:-1] for c in text
    )


def terminal_text(blocks: Iterable[Any]) -> str:
    """Lays out paragraphs and tables to the terminal's width, with no colour and no markup."""
    from rich.console import Console

    stream = io.StringIO()
    width = shutil.get_terminal_size((110, 24)).columns
    console = Console(
        file=stream, width=width, markup=False, emoji=False, highlight=False, color_system=None, force_jupyter=False
    )
    for block in blocks:
        console.print(block)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def escaped(text: str) -> str:
    """Line breaks and tabs stay. The escapes are JSON's, so JSON keeps its value."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class EscapingStream:
    """Keeps control characters, as in a file's name or an entity's label, from acting as commands to the terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escaped(text))
        return len(text)

    def isatty(self) -> bool:
        """No, so that nothing tries to write in colour."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
