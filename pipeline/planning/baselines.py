"""A camera's baseline: a pinned list of videos, so that a new night makes no old score stale.

A camera has periods, each with a baseline. One that `train scene` chose serves all videos from its
start on. An automatic one that a better one has replaced keeps the videos that it had scored.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path

from pipeline.config.schema import Settings
from pipeline.config.selection import Selection, Selector
from pipeline.graph.builder import Step
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.baseline_periods import BaselinePeriod, BaselinePeriods, create_period
from pipeline.results.run import BaselineState, BaselineStateName
from stages.core.stage import MIN_BASELINE_DURATION_S
from stages.core.types import sample_uniform_indices
from storage.errors import UsageError
from storage.fs.paths import path_exists
from storage.hashing import hash_json

_MAX_VIDEOS = 200
_QUARTER_S = 6 * 3600
_NIGHT, _DAY = 0, 2  # quarters of the camera's day: from 21:00 and from 09:00

BaselineStepFactory = Callable[[tuple[str, ...]], Step]  # from content hashes to a camera's step


class BaselineManager:
    """Selects baselines, and records its selections in `stored_periods`."""

    def __init__(
        self,
        stored_periods: BaselinePeriods,
        settings: Settings,
        records: Iterable[VideoRecord],
        can_decode: Callable[[VideoRecord], bool],
        corrupt_paths: Collection[Path],
        precision_groups: Mapping[str, str],
    ) -> None:
        """`precision_groups` has the videos whose features differ from the usual precision."""
        self._precision_groups = precision_groups
        self._stored_periods, self._settings = stored_periods, settings
        self._can_decode, self._corrupt_paths = can_decode, corrupt_paths
        self._records: dict[str, list[VideoRecord]] = defaultdict(list)
        self._records_by_hash: dict[tuple[str, str], list[VideoRecord]] = defaultdict(list)
        for record in records:
            self._records[record.camera].append(record)
            self._records_by_hash[record.camera, record.content].append(record)
        self._periods: dict[str, list[BaselinePeriod]] = {}
        self._kept_period_indices: dict[tuple[str, str], int] = {}
        baseline = settings.baseline
        selection = Selection((), baseline.since or None, baseline.until or None, baseline.match)
        self._selector = Selector(selection, settings.archive.timezone)
        self._key = hash_json(baseline.model_dump(mode="json"))
        # Only selecting other footage in the settings sets a choice aside.
        self._choice_key = hash_json(baseline.model_dump(mode="json", exclude={"minutes"}))
        self._is_selective = bool(baseline.match or baseline.since or baseline.until)

    def get_period_index(self, record: VideoRecord) -> int:
        """Return the index, in `list_periods`, of the period that serves `record`."""
        periods = self.list_periods(record.camera)
        if chosen := [
            n
            for n, p in enumerate(periods)
            if "since" in p and _get_period_start(p) <= record.start
        ]:
            return chosen[-1]
        latest = len(self._get_automatic_periods(record.camera)) - 1
        return self._kept_period_indices.get((record.camera, record.content), latest)

    def list_periods(self, camera: str) -> list[BaselinePeriod]:
        """Return the automatic periods, oldest first, then the chosen ones."""
        if camera not in self._periods:
            automatic, chosen = (
                self._get_automatic_periods(camera),
                self._get_chosen_periods(camera),
            )
            if not chosen:
                self._refit_if_due(camera, automatic)
            self._periods[camera] = [*automatic, *chosen]
            for period_index, period in enumerate(automatic):
                is_enough = sum(s for _, s in period["spans"].values()) >= MIN_BASELINE_DURATION_S
                for content_hash in (
                    period.get("kept", ()) if is_enough else ()
                ):  # else after `forget`
                    self._kept_period_indices.setdefault((camera, content_hash), period_index)
        return self._periods[camera]

    def pin_baseline(
        self, camera: str, period_index: int, precision_group: str, build_step: BaselineStepFactory
    ) -> tuple[str, ...]:
        """Return the videos that a camera's step is fitted on, for videos of one precision."""

        def is_in_group(content_hash: str) -> bool:
            return self._precision_groups.get(content_hash, "") == precision_group

        period, is_usable = (
            self.list_periods(camera)[period_index],
            self._make_usability_predicate(camera, build_step),
        )
        hashes = self._pin_list(camera, period, build_step, is_usable)
        if all(map(is_in_group, hashes)) or not list_model_steps(build_step(())):
            return hashes
        chosen = self._find_records(camera, hashes) if "since" in period else []
        for records in (chosen, self._list_candidates(camera), self._list_readable(camera)):
            in_group = (r for r in records if is_in_group(r.content) and is_usable(r.content))
            if _sum_durations(sample := self._sample_records(in_group)) >= MIN_BASELINE_DURATION_S:
                break
        pinned = tuple(period.setdefault("by_precision", {}).get(precision_group, ()))
        pinned_s = _sum_durations(self._find_records(camera, pinned))
        refit_from_s = (
            2 * pinned_s if pinned_s >= MIN_BASELINE_DURATION_S else MIN_BASELINE_DURATION_S
        )
        is_valid = (
            pinned and all(map(is_in_group, pinned)) and _can_serve(pinned, build_step, is_usable)
        )
        if not is_valid or _sum_durations(sample) >= refit_from_s:
            period["by_precision"][precision_group] = list(pinned := _list_hashes(sample))
        return pinned

    def _make_usability_predicate(
        self, camera: str, build_step: BaselineStepFactory
    ) -> Callable[[str], bool]:
        """Return a predicate: whether a video has the step's features, or the footage for them."""
        pixel_caches = {
            step.key: step.cache for step in build_step(()).iter_ancestors() if step.needs_pixels
        }

        def is_usable(content_hash: str) -> bool:
            paths = (cache.get_path(content_hash) for cache in pixel_caches.values())
            records = self._records_by_hash.get((camera, content_hash), ())
            is_decodable = any(self._is_readable(r) and self._can_decode(r) for r in records)
            return is_decodable or all(
                path_exists(p) and p not in self._corrupt_paths for p in paths
            )

        return is_usable

    def _pin_list(
        self,
        camera: str,
        period: BaselinePeriod,
        build_step: BaselineStepFactory,
        is_usable: Callable[[str], bool],
    ) -> tuple[str, ...]:
        """Return the first list that is or can be fitted, else a usable subset, else a new list."""
        usable_subsets = []
        for hashes in map(tuple, period["lists"]):
            if _can_serve(hashes, build_step, is_usable):
                return hashes
            usable = tuple(filter(is_usable, hashes))
            is_enough = (
                _sum_durations(self._find_records(camera, usable)) >= MIN_BASELINE_DURATION_S
            )
            usable_subsets += [usable] if is_enough and 2 * len(usable) >= len(hashes) else []
        others = (record for record in self._list_candidates(camera) if is_usable(record.content))
        if (
            hashes := usable_subsets[0]
            if usable_subsets
            else _list_hashes(self._sample_records(others))
        ):
            period["lists"].append(list(hashes))
            self._refresh_spans(camera, period)
        return hashes

    def set_baseline(
        self, camera: str, records: Sequence[VideoRecord], since: float | None
    ) -> None:
        """Make a sample of `records` the baseline of all videos that start from `since` on."""
        sample = self._sample_records(records)
        if _sum_durations(sample) < MIN_BASELINE_DURATION_S:
            raise UsageError(
                f"the selection holds {_sum_durations(sample):.0f} s of the camera '{camera}', "
                f"and a baseline takes {MIN_BASELINE_DURATION_S} s: select more, or other cameras"
            )
        new = create_period(sample) | BaselinePeriod(since=since)
        earlier = [
            period
            for period in self._get_chosen_periods(camera)
            if _get_period_start(period) < _get_period_start(new)
        ]
        self._stored_periods[self._make_chosen_key(camera)] = [*earlier, new]
        self._periods.pop(camera, None)

    def describe_baseline(self, camera: str) -> BaselineState | None:
        """Return the state of the latest baseline, or None if the camera has needed none."""
        period = [*self._get_automatic_periods(camera), *self._get_chosen_periods(camera)][-1]
        if not period["lists"]:
            return None
        sample, since = self._refresh_spans(camera, period), period.get("since")
        state: BaselineStateName
        if _sum_durations(sample) < MIN_BASELINE_DURATION_S:
            state = "too little footage"
        elif "since" in period:
            state = "chosen" if set(period["lists"][-1]) <= set(period["lists"][0]) else "stand-in"
        elif self._list_selected(camera):
            state = "chosen"
        else:
            state = "settled" if self._spans_day_and_night(sample) else "provisional"
        return BaselineState(
            state=state,
            videos=len(sample),
            minutes=round(_sum_durations(sample) / 60, 1),
            since_utc=None if since is None else datetime.fromtimestamp(since, UTC).isoformat(),
        )

    def _get_automatic_periods(self, camera: str) -> list[BaselinePeriod]:
        key = f"{self._key} {camera}"
        return self._stored_periods.get(key) or self._stored_periods.setdefault(
            key, [BaselinePeriod(lists=[], spans={})]
        )

    def _make_chosen_key(self, camera: str) -> str:
        return f"chosen {self._choice_key} {camera}"

    def _get_chosen_periods(self, camera: str) -> list[BaselinePeriod]:
        """Return the periods from `train scene`, which follow their videos to a renamed camera."""
        key, prefix = self._make_chosen_key(camera), self._make_chosen_key("")
        if key not in self._stored_periods:
            for other, periods in list(self._stored_periods.items()):
                if other.startswith(prefix):
                    content_hashes = {record.content for record in self._records[camera]}
                    remaining_hashes = {
                        record.content for record in self._records[other.removeprefix(prefix)]
                    }
                    if set(periods[-1]["lists"][0]) <= content_hashes - remaining_hashes:
                        self._stored_periods[key] = periods
        return self._stored_periods.get(key, [])

    def _refit_if_due(self, camera: str, periods: list[BaselinePeriod]) -> None:
        """Add a period if the footage has doubled, or covers another quarter of the day."""
        if not periods[-1]["lists"]:
            return
        old = self._refresh_spans(camera, periods[-1])
        is_long = _sum_durations(old) >= self._settings.baseline.minutes * 60 / 2
        if is_long and self._spans_day_and_night(old):
            return
        new = self._sample_records(self._list_candidates(camera))
        if _sum_durations(new) < MIN_BASELINE_DURATION_S:
            return
        if (
            _sum_durations(old) < MIN_BASELINE_DURATION_S
        ):  # nothing was fitted, so nothing need be kept
            periods[-1] = create_period(new)
        elif not self._list_selected(camera) and (
            _sum_durations(new) >= 2 * _sum_durations(old)
            or self._find_quarters(new) - self._find_quarters(old)
        ):
            earlier = {
                content_hash for period in periods for content_hash in period.get("kept", ())
            }
            scored = {record.content for record in self._records[camera] if record.results}
            periods[-1]["kept"] = sorted(scored - earlier)
            periods.append(create_period(new))

    def _find_records(self, camera: str, content_hashes: Iterable[str]) -> list[VideoRecord]:
        """Return one record for each hash that the camera still has."""
        return [
            r
            for content_hash in content_hashes
            for r in self._records_by_hash.get((camera, content_hash), [])[:1]
        ]

    def _list_readable(self, camera: str) -> list[VideoRecord]:
        return list(filter(self._is_readable, self._records[camera]))

    def _is_readable(self, record: VideoRecord) -> bool:
        if record.media:
            return bool(record.content) and record.media.status != "failed"
        return bool(record.content) and self._can_decode(record)

    def _refresh_spans(self, camera: str, period: BaselinePeriod) -> list[VideoRecord]:
        """Update the period's spans from the records. Return a placeholder record for each."""
        for content_hash in period["lists"][0]:
            for record in self._records_by_hash.get((camera, content_hash), ()):
                has_failed = record.media and record.media.status == "failed"
                period["spans"][record.content] = [
                    record.start,
                    0 if has_failed else record.expected_duration_s,
                ]
        return [
            VideoRecord("", 0, 0, 0, content_hash, camera, start, header_duration_s=seconds)
            for content_hash, (start, seconds) in period["spans"].items()
            if seconds
        ]

    def _list_selected(self, camera: str) -> list[VideoRecord]:
        records = self._list_readable(camera) if self._is_selective else []
        return [r for r in records if self._selector.matches(r.video, r.camera, r.start)]

    def _list_candidates(self, camera: str) -> list[VideoRecord]:
        """Return the videos that the settings select; if there are none, all of the camera's."""
        all_records = (record for group in self._records.values() for record in group)
        if not any(self._selector.matches(r.video, r.camera, r.start) for r in all_records):
            raise UsageError(
                "baseline.match, baseline.since and baseline.until select no video that has been "
                "scanned: correct them, or run on those videos first"
            )
        return self._list_selected(camera) or self._list_readable(camera)

    def _sample_records(self, records: Iterable[VideoRecord]) -> list[VideoRecord]:
        """Return a sample that is uniform in time, and stratified by quarter of the day."""
        ordered = sorted(records, key=lambda record: (record.start, record.content))
        by_quarter = defaultdict(list)
        for record in {record.content: record for record in ordered}.values():
            by_quarter[self._get_quarter(record, record.expected_duration_s / 2)].append(record)
        sample = []
        for group in by_quarter.values():
            mean_s = max(_sum_durations(group) / len(group), 1e-3)
            target_count = min(self._settings.baseline.minutes * 60 / mean_s, _MAX_VIDEOS)
            count = min(math.ceil(target_count / len(by_quarter)), len(group))
            sample += [group[index] for index in sample_uniform_indices(len(group), count)]
        return sample

    def _spans_day_and_night(self, records: Iterable[VideoRecord]) -> bool:
        return self._find_quarters(records) >= {_DAY, _NIGHT}

    def _find_quarters(self, records: Iterable[VideoRecord]) -> set[int]:
        return {
            self._get_quarter(r, r.expected_duration_s * part / 8)
            for r in records
            for part in range(1, 8)
        }

    def _get_quarter(self, record: VideoRecord, offset_s: float) -> int:
        local = datetime.fromtimestamp(record.start, self._settings.get_timezone(record.camera))
        return int((local.hour + 3) * 3600 + local.minute * 60 + offset_s) // _QUARTER_S % 4


def describe_baselines(
    baselines: BaselinePeriods,
    settings: Settings,
    snapshot: InventorySnapshot,
    cameras: Iterable[str],
) -> dict[str, BaselineState]:
    """Return the state of the latest baseline of each of `cameras` that has one."""
    records = snapshot.records.values()
    manager = BaselineManager(deepcopy(baselines), settings, records, lambda _: False, (), {})
    return {
        camera: state for camera in sorted(cameras) if (state := manager.describe_baseline(camera))
    }


def list_model_steps(step: Step) -> list[Step]:
    """Return the ancestors of `step` that run a network on pixels, and so have a precision."""
    return [source for source in step.iter_ancestors() if source.needs_pixels and source.weights]


def _can_serve(
    hashes: tuple[str, ...], build_step: BaselineStepFactory, is_usable: Callable[[str], bool]
) -> bool:
    step = build_step(hashes)
    return step.cache.is_readable(step.get_file_stem("")) or all(map(is_usable, hashes))


def _get_period_start(period: BaselinePeriod) -> float:
    return -math.inf if period["since"] is None else period["since"]


def _list_hashes(records: Iterable[VideoRecord]) -> tuple[str, ...]:
    return tuple(sorted(record.content for record in records))


def _sum_durations(records: Iterable[VideoRecord]) -> float:
    return sum(record.expected_duration_s for record in records)
