"""The `nightsift` command."""

from importlib import import_module

from flows.cli.app import app
from flows.runtime import install_interrupt_hook, raise_gc_thresholds, suppress_library_logs

# Importing a module registers its commands, in the order that --help lists them.
for _module in ("run", "review", "search", "train", "evaluate", "maintenance"):
    import_module(f"flows.cli.commands.{_module}")


def main() -> None:
    """Set up the process, and run the command in `sys.argv`."""
    install_interrupt_hook()
    suppress_library_logs()
    raise_gc_thresholds()
    app()
