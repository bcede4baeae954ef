"""Command-line arguments that several benchmarks take."""

from pathlib import Path


def add_data_directory(parser):
    """Add DATA, as `data_directory`."""
    description = "the directory of the data sets: clips/, fights/, ped2/ and others"
    parser.add_argument("data_directory", metavar="DATA", type=Path, help=description)


def add_work_directory(parser):
    """Add WORK, as the absolute path `work_directory`."""
    description = "the directory for generated footage and stores"
    parser.add_argument("work_directory", metavar="WORK", type=_resolve_path, help=description)


def add_directories(parser):
    """Add DATA and WORK."""
    add_data_directory(parser)
    add_work_directory(parser)


def add_part_selection(parser, parts):
    """Add --only, which selects among `parts`; by default, all."""
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))


def add_overrides(parser):
    """Add --set, as `overrides`."""
    parser.add_argument("--set", dest="overrides", nargs="+", default=[], metavar="KEY=VALUE")


def _resolve_path(text):
    return Path(text).resolve()
