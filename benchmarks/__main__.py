"""The entry point: `python -m benchmarks NAME [options]`.

A benchmark is a module with a docstring, `add_arguments(parser)` and `run_benchmark(arguments)`.
"""

import argparse
import ast
import sys
from importlib import import_module
from pathlib import Path

from flows.runtime import suppress_library_logs

MODULES_BY_NAME = {
    "speed": "speed.comparison",
    "limits": "speed.limits",
    "memory": "speed.memory",
    "gpu-training": "speed.gpu_training",
    "detector": "accuracy.detector",
    "mdetr-reference": "accuracy.mdetr_reference",
    "open-vocabulary": "accuracy.open_vocabulary",
    "ped2-loop": "accuracy.ped2_loop",
    "ped2-prediction": "accuracy.ped2_prediction",
    "ped2-scene": "accuracy.ped2_scene",
    "ped2-weak": "accuracy.ped2_weak",
    "planted": "accuracy.planted",
    "precision": "accuracy.precision",
    "text-accuracy": "accuracy.text_accuracy",
    "ucf-crime": "accuracy.ucf_crime",
    "cache-scale": "scale.cache_scale",
    "large-store": "scale.large_store",
    "rescore": "scale.rescore",
    "review": "scale.review",
    "scheduling": "scale.scheduling",
    "soak": "soak.runner",
}
_PROGRAM = "python -m benchmarks"


def format_listing():
    """Return each benchmark's name and summary line, without importing any."""
    lines = [f"usage: {_PROGRAM} NAME [options]", ""]
    for name, module in MODULES_BY_NAME.items():
        path = Path(__file__).parent / f"{module.replace('.', '/')}.py"
        docstring = ast.get_docstring(ast.parse(path.read_bytes())) or name
        lines.append(f"  {name:16} {docstring.splitlines()[0]}")
    return "\n".join(lines)


def load_benchmark(name):
    """Import the benchmark `name`, and return its module and its argument parser."""
    module = import_module(f"benchmarks.{MODULES_BY_NAME[name]}")
    parser = argparse.ArgumentParser(
        f"{_PROGRAM} {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.add_arguments(parser)
    return module, parser


def main(argv):
    """Run the benchmark that `argv` names, or list all of them."""
    name, *options = argv or ["--help"]
    if name in ("-h", "--help"):
        print(format_listing())
    elif name not in MODULES_BY_NAME:
        sys.exit(f"unknown benchmark '{name}'\n{format_listing()}")
    else:
        module, parser = load_benchmark(name)
        arguments = parser.parse_args(options)
        suppress_library_logs()
        if "work_directory" in arguments:
            arguments.work_directory.mkdir(parents=True, exist_ok=True)
        module.run_benchmark(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
