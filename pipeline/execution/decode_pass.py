"""The decode pass: decode each video once, feed every stale stage, and write the caches."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pipeline.execution.inference import InferenceItem, run_models
from pipeline.execution.stage_loader import load_step, open_inputs, run_table_stage
from pipeline.graph.builder import Step, get_media_cache
from pipeline.graph.job import Job, JobResult
from pipeline.inventory.persistence import read_media, write_media
from stages.core.arrays import iter_blocks
from stages.core.device import Hardware
from stages.core.stage import PixelStage, SnippetModel, get_model_precision
from stages.core.types import Snippet, VideoMetadata, View
from stages.video.sampling import SamplingSettings
from storage.cache.cache import ArrayWriter, CorruptFileError
from storage.errors import UsageError, format_error
from storage.store.layout import Store

logger = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class DecodePassSettings:
    """The store that a pass writes to, and how it samples and batches frames."""

    store: Store
    sampling: SamplingSettings
    batch_frames: int


@dataclass(frozen=True)
class ThreadPools:
    """The threads that concurrent passes share, and the limits of one pass."""

    model_pool: ThreadPoolExecutor  # each thread runs whole batches
    auxiliary_pool: ThreadPoolExecutor  # for loading and table stages, which skip that queue
    decoder_thread_count: int
    max_pending_batches: int


@dataclass
class _JobState:
    """The state of one job in the pass."""

    job: Job
    result: JobResult
    steps: list[Step]
    models: dict[str, tuple[Step, SnippetModel]] = field(default_factory=dict)  # by key
    writers: dict[str, ArrayWriter] = field(default_factory=dict)
    pending_snippet_count: int = 0  # snippets that are still in a model
    last_computed: InferenceItem | None = None

    def add_stage_time(self, stage: str, seconds: float) -> None:
        durations = self.result.seconds_by_stage
        durations[stage] = durations.get(stage, 0) + seconds


class DecodePass:
    """The calling thread decodes and writes, while the model pool runs whole batches."""

    def __init__(
        self,
        settings: DecodePassSettings,
        hardware: Hardware,
        pools: ThreadPools,
        on_progress: Callable[[float], None],
    ) -> None:
        self._settings, self._hardware = settings, hardware
        self._pools, self._on_progress = pools, on_progress
        self._media_cache = get_media_cache(settings.store)
        self._open_batch: list[tuple[_JobState, InferenceItem]] = []
        self._pending_batches: deque[tuple[list[tuple[_JobState, InferenceItem]], Future[None]]] = (
            deque()
        )
        self._decoded_jobs: deque[_JobState] = deque()
        self._current_job: _JobState | None = None
        self._completed_cost = 0.0

    def submit_job(self, job: Job) -> JobResult:
        """Decode `job`, and return its result, which is final after `drain_batches`."""
        # An earlier attempt on a worker that died may have written some of the outputs.
        steps = [
            s for s in job.steps if s.key in job.forced_keys or not s.cache.is_readable(job.content)
        ]
        video = self._current_job = _JobState(job, JobResult(job.content), steps)
        if job.video_file:
            pixel_steps = [step for step in steps if step.needs_pixels]
            cached_metadata = None if pixel_steps else read_media(self._media_cache, job.content)
            if cached_metadata and cached_metadata.status != "failed":
                video.result.media = cached_metadata
            else:
                try:
                    self._decode_video(video, pixel_steps)
                except CorruptFileError as error:
                    logger.warning("%s", error)
                    video.result.corrupt_path = error.path
        self._decoded_jobs.append(video)
        self._finish_ready_jobs()
        self._completed_cost += job.cost
        self._on_progress(self._completed_cost)
        return video.result

    def drain_batches(self) -> None:
        """Run the pending batches, and finish every submitted job."""
        self._submit_batch()
        while self._pending_batches:
            self._collect_batch()

    def discard_unfinished(self) -> None:
        """Delete the temporary files of the jobs that have not finished."""
        for video in filter(None, (*self._decoded_jobs, self._current_job)):
            for writer in video.writers.values():
                writer.discard()

    def _decode_video(self, video: _JobState, steps: list[Step]) -> None:
        job = video.job
        video.models = {step.key: (step, self._load_step(video, step)) for step in steps}
        video.writers = {
            key: ArrayWriter(
                step.cache, job.content, step.stage.is_compressed, get_model_precision(model)
            )
            for key, (step, model) in video.models.items()
            if isinstance(step.stage, PixelStage)
        }
        cached_steps = {
            s.key: s for step in steps for s in step.inputs.values() if s.key not in video.models
        }
        snippets_per_batch = self._settings.batch_frames / self._settings.sampling.snippet_frames
        self._on_progress(self._completed_cost)
        with open_inputs(cached_steps, job.content) as cached_columns:
            readers = {key: iter_blocks(columns, size=1) for key, columns in cached_columns.items()}
            views = {model.view for _, model in video.models.values()}
            for snippet in self._iter_snippets(video, views):
                rows = {key: next(reader, {}) for key, reader in readers.items()}
                for key, row in rows.items():
                    if not row or row["start_frame"][0] != snippet.start_frame:
                        # Another version of the decoder produced different frames.
                        raise CorruptFileError(cached_steps[key].cache.get_path(job.content))
                item = InferenceItem(video.models, snippet, rows)
                if snippet.is_reused:
                    item.source = video.last_computed
                else:
                    video.last_computed = item
                self._open_batch.append((video, item))
                video.pending_snippet_count += 1
                if len(self._open_batch) >= snippets_per_batch:
                    self._submit_batch()
                self._on_progress(self._completed_cost + min(snippet.end_s, job.duration_s))

    def _iter_snippets(self, video: _JobState, views: Collection[View]) -> Iterator[Snippet]:
        """A generator, so that errors of models and writes are not attributed to the video."""
        from stages.video.decoding.container import UnreadableVideoError
        from stages.video.reader import open_reader

        video_file, result = video.job.video_file, video.result
        assert video_file
        logger.info(
            "decoding %s for %s", video_file.path, [step.stage.name for step in video.steps]
        )
        try:
            with open_reader(video_file, self._pools.decoder_thread_count) as reader:
                try:
                    resumed_s = time.perf_counter()
                    for snippet in reader.iter_snippets(self._settings.sampling, views):
                        video.add_stage_time("decoding", time.perf_counter() - resumed_s)
                        yield snippet
                        resumed_s = time.perf_counter()
                    media = reader.get_metadata()
                except UnreadableVideoError as error:
                    media = VideoMetadata("failed", str(error))
            if media.error:
                logger.warning("%s: %s: %s", video_file.path, media.status, media.error)
            if video_file.is_unchanged():
                result.media = media
            else:
                logger.info("%s changed while it was decoded", video_file.path)
                result.is_incomplete = True
        except UsageError:
            raise
        except OSError as error:
            logger.warning("%s could not be read", video_file.path, exc_info=True)
            result.transient_error = f"could not be read: {error.strerror or error}"
        except Exception as error:
            # Not raised: a decoder's bug that one file triggers must not end every run.
            logger.exception("unexpected error while decoding %s", video_file.path)
            result.transient_error = (
                f"unexpected {type(error).__name__} while decoding: {format_error(error)} "
                "(the traceback is in the run's log)"
            )

    def _submit_batch(self) -> None:
        batch, self._open_batch = self._open_batch, []
        future = self._pools.model_pool.submit(run_models, [item for _, item in batch])
        for _, item in batch:
            item.batch_future = future
        self._pending_batches.append((batch, future))
        while len(self._pending_batches) > self._pools.max_pending_batches:
            self._collect_batch()

    def _collect_batch(self) -> None:
        batch, future = self._pending_batches.popleft()
        self._wait_for_result(future)
        for video, item in batch:
            for key, writer in video.writers.items():
                writer.append(item.get_rows(key))
            for stage, seconds in item.seconds_by_stage.items():
                video.add_stage_time(stage, seconds)
            video.pending_snippet_count -= 1
        self._finish_ready_jobs()

    def _load_step(self, video: _JobState, step: Step) -> Any:
        started_s = time.perf_counter()
        loaded = self._wait_for_result(
            self._pools.auxiliary_pool.submit(load_step, step, self._hardware)
        )
        video.add_stage_time("loading", time.perf_counter() - started_s)
        return loaded

    def _wait_for_result(self, future: Future[T]) -> T:
        """Keep resetting the watchdog, which is for decoders: an MDETR batch can take minutes."""
        while not wait([future], timeout=1).done:
            self._on_progress(self._completed_cost)
        self._on_progress(self._completed_cost)
        return future.result()

    def _finish_ready_jobs(self) -> None:
        while self._decoded_jobs and not self._decoded_jobs[0].pending_snippet_count:
            self._finish_job(self._decoded_jobs[0])
            self._decoded_jobs.popleft()

    def _finish_job(self, video: _JobState) -> None:
        result, content_hash, pool = video.result, video.job.content, self._pools.auxiliary_pool
        if result.media:
            write_media(self._media_cache, content_hash, result.media)
        for writer in video.writers.values():
            if result.is_successful:
                writer.commit()
            else:
                writer.discard()
        for step in video.steps:
            if result.is_successful and not step.needs_pixels:
                self._load_step(video, step)
                started_s = time.perf_counter()
                try:
                    self._wait_for_result(
                        pool.submit(run_table_stage, step, content_hash, self._hardware)
                    )
                except CorruptFileError as error:
                    logger.warning("%s", error)
                    result.corrupt_path = error.path
                video.add_stage_time(step.stage.name, time.perf_counter() - started_s)
