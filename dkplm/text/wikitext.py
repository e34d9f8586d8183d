"""Wikitext to prose and links. A few passes of regular expressions keep this well ahead of the tokenizer."""

import html
import re

from dkplm.text.wikilinks import Article, join_links

# XML cannot hold these two characters, so they can mark a link as \x01target\x02label\x01 while the rest is cleaned.
_EDGE, _MIDDLE = "\x01", "\x02"
_MARKED = re.compile("\x01([^\x01\x02]*)\x02([^\x01\x02]*)\x01")
_MAX_LINK_DEPTH = 4

_DROPPED_TAGS = (
    "ref|references|table|gallery|math|chem|ce|timeline|imagemap|score|graph|hiero|source|syntaxhighlight|pre"
    "|includeonly|inputbox|mapframe|maplink|templatedata|categorytree|style|script"
)
_KEPT_TAGS = (
    "abbr|b|bdi|bdo|big|blockquote|br|caption|center|cite|code|data|dd|del|dfn|div|dl|dt|em|font|h[1-6]|hr|i|ins|kbd"
    "|li|mark|noinclude|nowiki|ol|onlyinclude|p|poem|q|rb|rp|rt|ruby|s|samp|section|small|span|strike|strong|sub|sup"
    "|td|templatestyles|th|time|tr|tt|u|ul|var|wbr"
)
_OPENING = re.compile(rf"<(?:!--|(nowiki|{_DROPPED_TAGS})(?:\s[^<>]*)?/?>)", re.IGNORECASE)
_CLOSINGS = {name: re.compile(rf"</{name}\s*>", re.IGNORECASE) for name in f"nowiki|{_DROPPED_TAGS}".split("|")}
_TAG = re.compile(rf"</?({_KEPT_TAGS}|{_DROPPED_TAGS})(?:\s[^<>]*)?/?>", re.IGNORECASE)
_MARKUP = re.compile(r"[\[\]{}|'<>=*#:;_]")
_TEMPLATE = re.compile(r"(\{\{)|\}\}")
_TABLE = re.compile(r"\n[ \t:]*+(?:(\{\|)|\|\})")
_LINK = re.compile(r"\[\[((?>[^\[\]]++|\[[^\[\]]*+\](?!\](?!\]))|\[(?!\[)|\](?!\]))*+)\]\]([a-z]*)")
_EXTERNAL = re.compile(r"\[(?:(?:https?|ftp):)?//[^\s\[\]]*+ *([^\[\]\n]*)\]")
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:-[a-z]+)*|simple")
_STYLE = re.compile(r"''+")
_SWITCH = re.compile(r"__[A-Z_]{3,30}__")
_LINE_START = re.compile(r"\n(?:=[^\n]*=[ \t]*(?=\n)|[|!][^\n]*|[*#:; \t]+|-{4,})")
# What dropped templates leave of "Paris ({{IPA|...}}; {{lang|...}})".
_EMPTY_BRACKETS = re.compile(r"\((?<![^\s]\()[\s,;]*+\)")
_BRACKET_START = re.compile(r"\([\s,;]+")
_SPACE_BEFORE_STOP = re.compile(r" ([,.;](?:\s|$))")


def _drop_tags(text: str) -> str:
    """Drops comments and elements such as <ref>, and turns the markup in <nowiki> into plain characters."""
    kept, at = [], 0
    unclosed = set()
    while opening := _OPENING.search(text, at):
        kept.append(text[at : opening.start()])
        at, name = opening.end(), (opening[1] or "").lower()
        if not name:
            at = end + 3 if (end := text.find("-->", at)) >= 0 else len(text)
        elif not opening[0].endswith("/>") and name not in unclosed:
            if closing := _CLOSINGS[name].search(text, at):
                if name == "nowiki":
                    literal = html.unescape(text[at : closing.start()]).replace("&", "\0")
                    kept.append(_MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", literal).replace("\0", "&amp;"))
                at = closing.end()
            else:
                unclosed.add(name)
    return "".join([*kept, text[at:]])


def _drop_nested(text: str, brackets: re.Pattern[str], *, to_the_end: bool) -> str:
    """Drops what lies between matching brackets. An unclosed one takes the rest of the text, or only itself."""
    kept, at = [], 0
    opened: list[int] = []
    for bracket in brackets.finditer(text):
        kept.append(text[at : bracket.start()])
        at = bracket.end()
        if bracket[1]:
            opened.append(len(kept))
        elif opened:
            del kept[opened.pop() :]
    return "".join(kept[: opened[0]] if opened and to_the_end else [*kept, text[at:]])


def _mark_links(text: str, hidden: frozenset[str]) -> str:
    def mark(link: re.Match[str]) -> str:
        target, bar, label = link[1].partition("|")
        prefix, colon, _ = target.strip().partition(":")
        if colon and (prefix.rstrip().lower() in hidden or (not bar and _LANGUAGE.fullmatch(prefix))):
            return link[2]
        target = target.strip().removeprefix(":")
        label = (label or target) + link[2]
        return label if _EDGE in link[1] else f"{_EDGE}{target}{_MIDDLE}{label}{_EDGE}"

    # Innermost first, as a picture's caption has links of its own.
    for _ in range(_MAX_LINK_DEPTH):
        text, count = _LINK.subn(mark, text)
        if not count:
            break
    return text


def parse_wikitext(text: str, hidden: frozenset[str], id: object = None) -> Article:
    """An article's prose. Links into the `hidden` namespaces, given in lower case, are dropped with their captions."""
    text = _drop_nested(_drop_tags(text), _TEMPLATE, to_the_end=False)
    text = _drop_nested(f"\n{text}\n", _TABLE, to_the_end=True)
    text = _mark_links(_EXTERNAL.sub(r"\1", text), hidden)
    text = _TAG.sub(lambda tag: " " if tag[1].lower() in ("br", "p", "div", "li", "blockquote") else "", text)
    text = _STYLE.sub(lambda quotes: "'" if len(quotes[0]) == 4 else "", _SWITCH.sub("", text))
    text = _BRACKET_START.sub("(", _EMPTY_BRACKETS.sub("", _LINE_START.sub("\n", f"{text}\n")))
    lines = (" ".join(line.split()) for line in html.unescape(text).split("\n"))
    text = _SPACE_BEFORE_STOP.sub(r"\1", "\n".join(line for line in lines if line.strip(".,;: ")))
    # A line that was dropped can have held half of a link.
    return join_links([part.replace(_EDGE, "").replace(_MIDDLE, " ") for part in _MARKED.split(text)], id)
