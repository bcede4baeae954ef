"""`init` and `demo`: write a settings file or a sample archive. Neither overwrites a file."""

from pathlib import Path

from pipeline.config.loader import render_settings_template
from pipeline.results.maintenance import DemoArchive, SettingsFile
from storage.errors import UsageError
from storage.fs.atomic import atomic_output_directory


def write_settings(path: Path) -> SettingsFile:
    """Write the commented settings template to `path`. Raise UsageError if that exists."""
    if path.exists():
        raise UsageError(f"{path} already exists")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render_settings_template(), encoding="utf-8")
    return SettingsFile(settings=str(path))


def write_demo_archive(output_directory: Path) -> DemoArchive:
    """Write the demo videos and their ground truth, unless `output_directory` has them all."""
    from stages.video.demo import DEMO_VIDEOS, write_demo

    truth_path = output_directory / "truth.csv"
    if not all((output_directory / name).exists() for name in (*DEMO_VIDEOS, truth_path.name)):
        with atomic_output_directory(output_directory) as temporary_directory:
            write_demo(temporary_directory)
    return DemoArchive(
        archive=str(output_directory), videos=len(DEMO_VIDEOS), truth=str(truth_path)
    )
