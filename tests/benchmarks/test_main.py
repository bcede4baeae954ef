"""The benchmarks' entry point, and the commands that the documentation gives for it."""

import re
import subprocess
import sys

import pytest
from documentation import REPOSITORY_ROOT

from benchmarks.__main__ import MODULES_BY_NAME, format_listing, load_benchmark, main


@pytest.mark.parametrize("name", MODULES_BY_NAME)
def test_benchmark_imports_and_has_help(name):
    module, parser = load_benchmark(name)
    assert callable(module.run_benchmark)
    assert parser.format_help().startswith(f"usage: python -m benchmarks {name} ")
    assert module.__doc__.splitlines()[0] in format_listing()


def test_every_benchmark_module_is_registered():
    paths = REPOSITORY_ROOT.glob("benchmarks/*/*.py")
    modules = {
        f"{p.parent.name}.{p.stem}" for p in paths if b"def run_benchmark(" in p.read_bytes()
    }
    assert modules == set(MODULES_BY_NAME.values())


def test_documentation_names_exactly_the_registered_benchmarks():
    pages = [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")]
    text = "\n".join(page.read_text() for page in pages)
    assert set(re.findall(r"python -m benchmarks\s+([a-z][\w-]*)", text)) == set(MODULES_BY_NAME)
    assert not re.findall(r"python benchmarks/\S*", text)


def test_unknown_name_exits_with_listing():
    with pytest.raises(SystemExit, match=r"(?s)unknown benchmark 'sped'.*\n  speed "):
        main(["sped"])


@pytest.mark.slow
def test_listing_and_loading_import_no_other_benchmark():
    code = (
        "import sys; from benchmarks.__main__ import *; format_listing(); load_benchmark('memory');"
        "print(*(n for n, m in MODULES_BY_NAME.items() if f'benchmarks.{m}' in sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, text=True)
    assert output.split() == ["memory"]
