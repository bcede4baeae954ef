"""Baseline periods as the manifest stores them. Their keys are part of the store format."""

from collections.abc import Iterable, Iterator, Sequence, Set
from copy import deepcopy
from itertools import chain
from typing import TypedDict

from pipeline.inventory.record import VideoRecord
from storage.hashing import hash_json
from storage.store.layout import Store


class BaselinePeriod(TypedDict, total=False):
    """One baseline of a camera, and the videos that it serves."""

    lists: list[list[str]]  # content hashes: the preferred list, then its fallbacks
    spans: dict[str, list[float]]  # the first list's starts and durations, which outlive its videos
    since: float | None  # if chosen: where it starts; None for all footage
    kept: list[str]  # if replaced: the content hashes that it still serves
    by_precision: dict[str, list[str]]  # lists for videos of another precision than `lists` has


BaselinePeriods = dict[str, list[BaselinePeriod]]  # by the settings' hash and the camera


def create_period(records: Sequence[VideoRecord]) -> BaselinePeriod:
    """Return an automatic period whose baseline is `records`."""
    spans = {record.content: [record.start, record.expected_duration_s] for record in records}
    return BaselinePeriod(lists=[sorted(record.content for record in records)], spans=spans)


def list_chosen_content_hashes(store: Store) -> set[str]:
    """Return the videos that `train scene` was given."""
    chosen = (p for p in _iter_periods(store.read_manifest().baselines) if "since" in p)
    return {content_hash for period in chosen for content_hash in period["lists"][0]}


def index_baseline_lists(store: Store) -> dict[str, tuple[str, ...]]:
    """Return every pinned list of content hashes, by the hash that names it in a recipe."""
    periods = _iter_periods(store.read_manifest().baselines)
    return {hash_json(hashes): tuple(hashes) for p in periods for hashes in _get_all_lists(p)}


def remove_from_baselines(
    baselines: BaselinePeriods, removed: Set[str]
) -> tuple[BaselinePeriods, set[str]]:
    """Return `baselines` without the `removed` videos, and the hashes of the changed lists."""

    def filter_hashes(hashes: Iterable[str]) -> list[str]:
        return [content_hash for content_hash in hashes if content_hash not in removed]

    baselines, changed = deepcopy(baselines), set[str]()
    for period in _iter_periods(baselines):
        changed.update(hash_json(h) for h in _get_all_lists(period) if not removed.isdisjoint(h))
        if by_precision := period.get("by_precision"):
            period["by_precision"] = {
                k: h for k, h in by_precision.items() if removed.isdisjoint(h)
            }
        period["lists"] = list(filter(None, map(filter_hashes, period["lists"])))
        period["spans"] = {h: period["spans"][h] for h in filter_hashes(period["spans"])}
        if "kept" in period:
            period["kept"] = filter_hashes(period["kept"])
    return {
        key: remaining
        for key, periods in baselines.items()
        if (remaining := [period for period in periods if period["lists"] or "since" not in period])
    }, changed


def _iter_periods(baselines: BaselinePeriods) -> Iterator[BaselinePeriod]:
    return chain.from_iterable(baselines.values())


def _get_all_lists(period: BaselinePeriod) -> list[list[str]]:
    return [*period["lists"], *period.get("by_precision", {}).values()]
