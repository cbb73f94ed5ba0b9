"""Extracts the visible text from HTML."""

import re
from html.parser import HTMLParser

_LINE_BREAK_TAGS = {"br", "div", "li", "p", "tr", "h1", "h2", "h3", "h4"}
_VOID_TAGS = {"br", "hr", "img", "input", "link", "meta", "source", "wbr"}
_HIDDEN_STYLE = re.compile(r"display:\s*none|visibility:\s*hidden")


class _VisibleTextParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden_tag_stack: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        is_hidden = (
            tag in ("script", "style", "template")
            or "hidden" in (*attributes, *attributes.get("class", "").split())
            or _HIDDEN_STYLE.search(attributes.get("style", ""))
        )
        if self._hidden_tag_stack or is_hidden:
            self._hidden_tag_stack += [] if tag in _VOID_TAGS else [tag]
        elif tag in _LINE_BREAK_TAGS:
            self.parts.append("\n")
        elif tag in ("img", "td", "th"):
            self.parts.append(attributes.get("alt", " "))

    def handle_endtag(self, tag: str) -> None:
        while tag in self._hidden_tag_stack and self._hidden_tag_stack.pop() != tag:
            pass

    def handle_data(self, data: str) -> None:
        if not self._hidden_tag_stack:
            self.parts.append(data)


def convert_html_to_text(value: object) -> str:
    """Return `value` as plain text. Only a string that is marked safe is parsed as HTML."""
    text = str(value)
    if not hasattr(text, "__html__"):
        return text
    parser = _VisibleTextParser()
    parser.feed(text)
    parser.close()
    return re.sub(r"\s*\n\s*", "\n", "".join(parser.parts)).strip()
