"""The inventory at one point of a command, with what is known of the archives."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from pipeline.config.context import RunContext
from pipeline.inventory.persistence import save_forgotten, save_inventory
from pipeline.inventory.record import Inventory, VideoRecord
from pipeline.layout import Layouts
from storage.archive.file import ArchiveFile
from storage.errors import NightsiftError
from storage.store.layout import Store
from storage.store.manifest import DEFAULT_SOURCE


@dataclass(frozen=True)
class ScanResult:
    """What a scan found. The default stands for no scan."""

    files: Mapping[str, ArchiveFile] = field(default_factory=dict)  # by video
    change_reasons: Mapping[str, str] = field(default_factory=dict)  # by new video
    added: Set[str] = frozenset()  # videos whose name has other bytes than before
    incomplete: Set[str] = frozenset()  # videos that changed while they were read
    cameras: Set[str] = frozenset()  # of new files, selected or not
    substreams: Set[tuple[str, str]] = frozenset()  # the source and path of each skipped one
    unscanned_sources: Set[str] = frozenset()  # those that have videos, and were not listed
    errors_by_source: Mapping[str, str] = field(default_factory=dict)  # why it gave no videos
    errors_by_path: Mapping[str, str] = field(default_factory=dict)  # why it could not be listed
    forgotten: Sequence[VideoRecord] = ()  # every forgotten file, if the scan found more
    forgotten_count: int = 0  # listed files that `forget` excludes
    postponed_count: int = 0  # new files that there was no time to read
    ignored_count: int = 0
    unrestored_count: int = 0

    def raise_source_errors(self) -> None:
        """Raise NightsiftError if an archive was unreachable or unexpectedly empty."""
        if self.errors_by_source:
            raise NightsiftError("; ".join(self.errors_by_source.values()))


@dataclass(frozen=True)
class InventorySnapshot:
    """Each phase of a command takes a snapshot, and returns another if it changes a record."""

    records: Inventory
    layouts: Layouts
    archives: Mapping[str, str]  # locations, by source
    archive_faults: Mapping[str, str]  # by source: the error of its latest listing
    scan: ScanResult = field(default_factory=ScanResult)

    def get_file(self, record: VideoRecord) -> ArchiveFile | None:
        """Return the listed file, if it is the one that `record` describes and is readable."""
        file = self.scan.files.get(record.video)
        is_same = file and file.signature == record.signature
        return file if is_same and not record.passing_error else None

    def list_cameras(self) -> set[str]:
        """Return the cameras of all records and listed files."""
        return {*self.scan.cameras, *(record.camera for record in self.records.values())}

    def select_records(self, context: RunContext) -> list[VideoRecord]:
        """Return the selected records, except incomplete ones and those of unscanned sources."""
        context.selector.check_cameras(self.list_cameras())
        return [
            record
            for record in self.records.values()
            if context.selector.matches(record.video, record.camera, record.start)
            and record.video not in self.scan.incomplete
            and record.source not in self.scan.unscanned_sources
        ]

    def index_by_content(self) -> dict[str, VideoRecord]:
        """Return one record for each content hash: one with footage, if there is any."""
        records = sorted(self.records.values(), key=lambda record: record.has_footage)
        return {record.content: record for record in records}

    def update_records(
        self, changed: Iterable[VideoRecord] = (), removed: Iterable[str] = ()
    ) -> "InventorySnapshot":
        """Return a snapshot with the `changed` records, and without the `removed` videos."""
        records = {**self.records, **{record.video: record for record in changed}}
        for video in removed:
            del records[video]
        return replace(self, records=records)

    def save(self, store: Store) -> None:
        """Write the archives, layouts and records. The records depend on both, and go last."""
        named_sources = dict(self.archives)
        store.update_manifest(
            archive=named_sources.pop(DEFAULT_SOURCE, None),
            sources=named_sources,
            layouts=self.layouts.to_manifest(),
            archive_faults=dict(self.archive_faults),
        )
        if self.scan.forgotten:
            save_forgotten(store, self.scan.forgotten)
        save_inventory(store, self.records)


def create_snapshot(context: RunContext, records: Inventory) -> InventorySnapshot:
    """Return a snapshot of stored `records`, with cameras and times under the current settings."""
    manifest = context.store.read_manifest()
    layouts = Layouts.from_manifest(manifest.layouts, context.settings)
    archives = manifest.archive_locations
    snapshot = InventorySnapshot(records, layouts, archives, manifest.archive_faults)
    # With its manifest rebuilt, a store keeps its cameras until the layouts are inferred again.
    return apply_layouts(
        context, snapshot, layouts, has_all_sources=bool(archives or manifest.imported)
    )


def apply_layouts(
    context: RunContext, snapshot: InventorySnapshot, layouts: Layouts, *, has_all_sources: bool
) -> InventorySnapshot:
    """Parse the selected records' paths again, including those whose footage is gone."""
    changed = []
    for record in snapshot.records.values():
        if has_all_sources or record.source in layouts.sources:
            camera, start = layouts.parse(record.path, record.first_modified, record.source)
            if (camera, start) != (record.camera, record.named_start) and context.selector.matches(
                record.video, camera, record.start if start is None else start
            ):
                changed.append(replace(record, camera=camera, named_start=start))
    return replace(snapshot.update_records(changed), layouts=layouts)
