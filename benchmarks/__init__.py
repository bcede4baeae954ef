"""Benchmarks. `python -m benchmarks`, in the repository root, lists them."""

import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]

# `soak` and `scheduling` use the tests' helpers, which import each other as top-level modules.
sys.path.append(str(REPOSITORY_ROOT / "tests/support"))
