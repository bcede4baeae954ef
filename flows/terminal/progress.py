"""Progress on stderr: a bar on a terminal, and otherwise a periodic line."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress as bars
from rich.console import Console

from pipeline.common.progress import Progress

logger = logging.getLogger(__name__)

_LOG_INTERVAL_S = 30


class _ProgressBar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("Starting", total=None)

    def start_phase(self, activity: str, total: float | None = None) -> None:
        logger.info("%s", activity)
        previous_task, self._task = self._task, self._display.add_task(activity, total=total)
        self._display.remove_task(previous_task)

    def set_completed(self, done: float) -> None:
        self._display.update(self._task, completed=done)

    def format_status(self) -> str:
        task = self._display.tasks[-1]
        if task.time_remaining is None:
            return task.description
        remaining = timedelta(seconds=round(task.time_remaining))
        return f"{task.description}: {task.percentage:.0f}%, about {remaining} left"


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a Progress that is displayed until the block exits."""
    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,
        disable=not console.is_terminal,
    )
    bar, has_ended = _ProgressBar(display), threading.Event()

    def log_periodically() -> None:
        while not (console.is_terminal or has_ended.wait(_LOG_INTERVAL_S)):
            console.out(bar.format_status(), highlight=False)

    threading.Thread(target=log_periodically, daemon=True).start()
    try:
        with display:
            yield bar
    finally:
        has_ended.set()
