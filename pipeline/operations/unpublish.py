"""`unpublish`: remove one scorer's rows from the tables."""

from dataclasses import replace

from pipeline.common.progress import Progress
from pipeline.config.context import RunContext
from pipeline.monitoring.coverage import publish_coverage
from pipeline.reporting.report import refresh_latest_report
from pipeline.results.maintenance import UnpublishResult
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.tables.publisher import publish_tables
from storage.errors import UsageError, format_suggestion
from storage.fs.paths import path_exists


def unpublish_scorer(context: RunContext, scorer: str, progress: Progress) -> UnpublishResult:
    """Remove the scores and events of `scorer` for the selected videos. Caches and marks stay."""
    store, slots = context.store, {f"scores/{scorer}", f"events/{scorer}"}
    with store.acquire_lock(progress.report_lock_wait):
        context = context.refresh_settings()
        snapshot = load_snapshot(context)
        selected = snapshot.select_records(context)
        if not (records := [record for record in selected if slots & record.results.keys()]):
            published = {slot.partition("/")[2] for r in selected for slot in r.results} - {""}
            raise UsageError(
                f"no selected video has rows of the scorer '{scorer}'. They have rows of: "
                f"{', '.join(sorted(published)) or 'none'}.{format_suggestion(scorer, published)}"
            )
        snapshot = snapshot.update_records(
            replace(record, results={k: v for k, v in record.results.items() if k not in slots})
            for record in records
        )
        snapshot.save(store)
        publish_tables(store, snapshot.records, {})
        publish_coverage(context, snapshot.records)
        if path_exists(store.reports_directory / "latest.html"):
            refresh_latest_report(store, context)
    return UnpublishResult(scorer=scorer, videos=len(records))
