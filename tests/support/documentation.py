"""Code blocks of the documentation, for tests that execute them."""

import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_code_block(page, language, containing):
    """Return the only `language` block of docs/`page` that has the text `containing`."""
    text = (REPOSITORY_ROOT / "docs" / page).read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if containing in block]
    return block


def execute_code_block(page, containing):
    """Execute a Python block and return its globals. Pickle can import none of them."""
    namespace = {}
    exec(read_code_block(page, "python", containing), namespace)
    return namespace
