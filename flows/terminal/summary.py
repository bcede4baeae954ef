"""A run's summary as text, for the terminal and for Prefect's UI."""

from collections.abc import Iterator

from flows.terminal.output import (
    MAX_LISTED_ITEMS,
    CommandResult,
    escape_unprintable,
    format_count,
    format_duration,
)

_NOTES = {
    "partial": "Damaged, and scored in part",
    "failed_earlier": "Failed in an earlier run (see `status`; --retry-failed tries again)",
    "without_footage": "Kept without footage",
    "outdated": "Not updated, as new scores need their footage and `run`, or a longer baseline",
    "implausible_starts": "Dated before 2001 or in the future (is a camera's clock wrong?)",
    "postponed": "Not done by the deadline, left for the next run",
    "still_being_written": "Still being written, left for the next run",
    "forgotten": "Kept out by `forget`",
    "archived": "In a bucket's archive storage class, left until they are restored",
    "substreams": "Sub streams of a main stream, skipped",
    "ignored": "Other files, ignored",
}
_BASELINE_NOTES = {
    "too little footage": "Too little footage (under a minute): no `scene` scores; fixed levels",
    "provisional": (
        "Baseline provisional until it has seen day and night "
        "(`train scene --match GLOB` fits on footage that you know is normal)"
    ),
    "stand-in": "The chosen baseline's footage is gone, so other videos stand in",
}


def format_summary_lines(summary: CommandResult) -> Iterator[str]:
    """Return the lines that describe a dumped RunSummary, with control characters escaped."""
    return map(escape_unprintable, _iter_lines(summary))


def _iter_lines(summary: CommandResult) -> Iterator[str]:
    videos = summary["videos"]
    yield (
        f"{format_count(videos['total'], 'video')}: {videos['processed']:,} processed, "
        f"{videos['cached']:,} cached, {videos['failed']:,} failed, "
        f"in {format_duration(summary['seconds'])}"
    )
    computed = ", ".join(f"{stage} {count:,}" for stage, count in summary["computed"].items())
    decoded_duration = format_duration(summary["decoded_s"])
    yield f"Decoded {summary['decoded']:,} ({decoded_duration}); computed {computed}"
    by_duration = sorted(summary["seconds_by_stage"].items(), key=lambda pair: -pair[1])
    if durations := [f"{stage} {format_duration(s)}" for stage, s in by_duration if s > 0.5]:
        yield f"Time by stage (they overlap): {', '.join(durations)}"
    yield from (f"{note}: {summary[key]:,}" for key, note in _NOTES.items() if summary[key])
    if files := summary.get("expired", {}).get("files"):
        yield f"Deleted by retention: {format_count(files, 'file')}"
    for state, note in _BASELINE_NOTES.items():
        cameras = [name for name, b in summary["baselines"].items() if b["state"] == state]
        if cameras:
            yield f"{note}: {_format_names(cameras)}"
    if summary["unseen_cameras"]:
        yield f"Cameras with settings, and no videos: {', '.join(summary['unseen_cameras'])}"
    if silent := [f"{name} since {last}" for name, last in summary["silent_cameras"].items()]:
        yield f"Gone silent (if that is meant, see run.retired_cameras): {_format_names(silent)}"
    for failure in summary["failures"][:MAX_LISTED_ITEMS]:
        yield f"Failed: {failure['video']}: {failure['error']}"
    if summary["failed_now"] > MAX_LISTED_ITEMS:
        yield f"... and {summary['failed_now'] - MAX_LISTED_ITEMS:,} more, in the videos table"
    yield f"{format_count(summary['events'], 'event')} in {summary['tables']}"
    if "model" in summary:
        yield f"Trained {summary['model']['name']}@{summary['model']['version']}"
    if "report" in summary:
        yield f"Report: {summary['report']}"
    if "report_error" in summary:
        yield f"No report was written: {summary['report_error']}"
    if summary["failed_now"] or "report_error" in summary:
        yield f"Log: {summary['log']}"


def _format_names(names: list[str]) -> str:
    suffix = f" and {len(names) - MAX_LISTED_ITEMS:,} more" if len(names) > MAX_LISTED_ITEMS else ""
    return ", ".join(names[:MAX_LISTED_ITEMS]) + suffix
