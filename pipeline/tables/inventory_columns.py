"""Queries on the inventory as Arrow columns: building 100,000 records takes seconds."""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inventory.persistence import read_inventory_table
from pipeline.inventory.record import VideoRecord
from pipeline.tables.inventory_recovery import load_or_recover_inventory
from storage.cache.cache import CorruptFileError
from storage.store.layout import Store

_EVENTS_PREFIX = "events/"
_OUTPUTS_SCHEMA = pa.schema({"video": pa.string(), "scorer": pa.string(), "version": pa.int32()})


class InventoryColumns:
    """Read-only queries on the stored inventory, which is loaded on first use."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _table(self) -> pa.Table | None:
        """None if the file is missing or corrupt, until the next run rebuilds it."""
        try:
            return read_inventory_table(self._store)
        except CorruptFileError:
            return None

    @cached_property
    def event_outputs(self) -> pa.Table:
        """A row (video, scorer, version) for each scorer that has searched a video for events."""
        if self._table is None:
            return self._recover_event_outputs()
        results = self._table["results"].combine_chunks()
        slot_lists = pa.ListArray.from_arrays(results.offsets, results.keys)
        is_events = pc.starts_with(results.keys, _EVENTS_PREFIX)
        columns = [
            self._table["video"].take(slot_lists.value_parent_indices().filter(is_events)),
            pc.utf8_slice_codeunits(results.keys.filter(is_events), len(_EVENTS_PREFIX)),
            pc.list_element(results.items.filter(is_events), 2),  # OutputReference.version
        ]
        return pa.table(columns, _OUTPUTS_SCHEMA.names).cast(_OUTPUTS_SCHEMA)

    def count_undecoded(self) -> int:
        """Return the number of videos that no run has decoded."""
        return 0 if self._table is None else int(self._table["media"].null_count)

    def find_records(self, videos: pa.Array, *, invert: bool = False) -> list[VideoRecord]:
        """Return the records of `videos` (of all others if `invert`) without media and results."""
        if self._table is None:
            return []
        is_listed = pc.is_in(self._table["video"], videos)
        rows = self._table.drop_columns(["media", "results"])
        rows = rows.filter(pc.invert(is_listed) if invert else is_listed)
        return [VideoRecord(**row) for row in rows.to_pylist()]

    def _recover_event_outputs(self) -> pa.Table:
        rows = [
            (video, slot.removeprefix(_EVENTS_PREFIX), int(reference.version))
            for video, record in load_or_recover_inventory(self._store).items()
            for slot, reference in record.results.items()
            if slot.startswith(_EVENTS_PREFIX)
        ]
        return pa.Table.from_struct_array(pa.array(rows, pa.struct(_OUTPUTS_SCHEMA)))
