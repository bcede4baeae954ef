"""Running nightsift in this process, for benchmarks that would otherwise start it many times."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightsift import Project
from pipeline.config.context import CommandOptions, RunContext, resolve_context
from pipeline.tables.reader import EventFilter, TableReader, select_top_events


@dataclass(frozen=True)
class Experiment:
    """An archive and a store, with the overrides that all of their commands share."""

    archive: Path
    store: Path
    overrides: Sequence[str] = ()

    def open_project(self, *overrides: str, match: Sequence[str] = ()) -> Project:
        """Return the project, with `overrides` applied after the shared ones."""
        overrides = (*self.overrides, *overrides)
        return Project(
            self.store, self.archive, overrides=overrides, match=match, write_report=False
        )

    def resolve_context(self) -> RunContext:
        """Return the context for functions below the API. The store need not exist."""
        options = CommandOptions(str(self.store), overrides=self.overrides)
        return resolve_context(options, must_exist=False)

    def evaluate_scorer(self, truth_path: Path, scorer: str, masks_path: Path | None = None):
        """Return the document that `nightsift evaluate --json` prints."""
        result = self.open_project().evaluate(truth_path, scorers=scorer, masks=masks_path)
        return result.model_dump()

    def list_events(self, scorer: str):
        """Return the rows of all events of `scorer`, highest score first."""
        reader = TableReader(self.resolve_context())
        return select_top_events(reader, EventFilter(scorer), 0)[0].to_pylist()

    def count_frames(self):
        """Return the number of frames in all videos."""
        return sum(self.open_project().read_table("videos")["frames"].to_pylist())


def read_csv(path):
    """Return the rows of a CSV file as dictionaries."""
    return list(csv.DictReader(path.read_text().splitlines()))


def write_csv(path, header, rows):
    """Write a CSV file, and return `path`."""
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def format_percentages(metrics, *names):
    """Return the entries `names` of `metrics` as percentages."""
    return ", ".join(f"{name} {100 * metrics[name]:.2f}" for name in names)
