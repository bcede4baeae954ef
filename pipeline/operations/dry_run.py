"""`plan`: what a run would do and why, without doing or writing any of it."""

from collections import Counter, defaultdict

from pipeline.common.progress import Progress
from pipeline.computation.compute import restore_metadata
from pipeline.computation.linking import OutputLinker
from pipeline.computation.state import create_state
from pipeline.config.context import RunContext
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.scan import scan_archives
from pipeline.operations.update import RunOptions
from pipeline.planning.cache_index import CacheIndex
from pipeline.planning.graph_selection import GraphFactory, select_baselines
from pipeline.planning.planner import PlanOptions, StalenessExplainer, build_plan
from pipeline.results.run import CameraPlan, DryRun, PlanCounts, StaleStage
from pipeline.tables.inventory_recovery import load_snapshot
from stages.core.device import get_cpu_count

_ASSUMED_SPEED = 5  # seconds of footage per second and core, until the store has timed a run
_STARTUP_S = 10
_MAX_EXAMPLES = 3


def compute_dry_run(context: RunContext, progress: Progress, options: RunOptions) -> DryRun:
    """Return the cameras, the stale stages with their reasons, and an estimated duration."""
    factory, index = GraphFactory(context), CacheIndex()
    snapshot = scan_archives(
        context, load_snapshot(context), progress, options.archive, hash_all=False
    )
    context.settings.validate_camera_names(snapshot.list_cameras())
    state = restore_metadata(
        context, create_state(context, snapshot, snapshot.select_records(context))
    )
    snapshot, records, scan = state.snapshot, state.records, snapshot.scan
    graphs = select_baselines(context, factory, snapshot, records).by_video
    plan_options = PlanOptions(retry_failed=options.retry_failed, assume_fitted=True)
    jobs = {
        job.content: job for job in build_plan(records, graphs, snapshot, index, plan_options).jobs
    }

    explainer, linker = StalenessExplainer(index), OutputLinker(context.store, index)
    stale_videos: dict[tuple[str, str], list[str]] = defaultdict(list)  # by stage and reason
    by_camera: dict[str, list[VideoRecord]] = defaultdict(list)
    counts = Counter[str]()
    for record in records:
        by_camera[record.camera].append(record)
        if job := jobs.get(record.content):
            counts["stale"] += 1
            for step in {step.stage.name: step for step in job.steps}.values():
                reason = scan.change_reasons.get(record.video) or explainer.explain_step(
                    step, record.content
                )
                stale_videos[step.stage.name, reason].append(record.video)
        elif record.status == "failed":
            counts["failed"] += 1
        else:
            graph = graphs[record.video]
            counts[
                "fresh"
                if linker.is_current(linker.link_outputs(record, graph), graph)
                else "outdated"
            ] += 1

    speed = context.store.read_manifest().speed or _ASSUMED_SPEED * get_cpu_count()
    decode_jobs = [job for job in jobs.values() if job.video_file]
    return DryRun(
        cameras={
            camera: CameraPlan(
                videos=len(camera_records),
                stale=sum(record.content in jobs for record in camera_records),
                hours=sum(record.expected_duration_s / 3600 for record in camera_records),
                time_sources=Counter(record.time_source for record in camera_records),
            )
            for camera, camera_records in sorted(by_camera.items())
        },
        videos=PlanCounts(
            total=len(records), **{k: counts[k] for k in ("stale", "fresh", "outdated", "failed")}
        ),
        stale=[
            StaleStage(
                stage=stage, reason=reason, videos=len(videos), examples=videos[:_MAX_EXAMPLES]
            )
            for (stage, reason), videos in stale_videos.items()
        ],
        decode=len(decode_jobs),
        decode_s=round(sum(job.duration_s for job in decode_jobs), 3),
        estimated_s=round(_STARTUP_S + sum(job.cost for job in jobs.values()) / speed),
        layouts=snapshot.layouts.describe(),
        archived=scan.unrestored_count,
        substreams=len(scan.substreams),
        ignored=scan.ignored_count,
    )
