"""Reads the examples in the README and the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def read_examples(page):
    """Returns the Python code blocks of the Markdown file `page`."""
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
