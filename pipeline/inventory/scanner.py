"""Matching listed files to records: unchanged, touched, renamed, copied, overwritten or new."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pipeline.common.deadline import Deadline
from pipeline.common.progress import Progress
from pipeline.common.video_id import make_superseded_name
from pipeline.config.selection import Selector
from pipeline.inventory.archives import add_listing
from pipeline.inventory.identification import FileIdentifier
from pipeline.inventory.record import UNKNOWN_STAT, Inventory, VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot, ScanResult
from pipeline.inventory.substreams import find_redundant_substreams
from storage.archive.listing import ArchiveListing


class Scanner:
    """The working state of one scan. It does not modify its arguments."""

    def __init__(
        self, snapshot: InventorySnapshot, forgotten: Sequence[VideoRecord], selector: Selector
    ) -> None:
        self._records, self._layouts = dict(snapshot.records), snapshot.layouts
        self._forgotten, self._selector = forgotten, selector
        self._listing = ArchiveListing()
        self._newly_forgotten: list[VideoRecord] = []
        self._forgotten_count = 0
        self._change_reasons: dict[str, str] = {}
        self._added: set[str] = set()
        self._cameras: set[str] = set()
        self.recognized_sources: set[str] = set()  # those that hold footage of the store

    def scan_listings(
        self,
        listings: dict[str, ArchiveListing],
        progress: Progress,
        deadline: Deadline,
        *,
        hash_all: bool,
    ) -> tuple[Inventory, ScanResult]:
        """Return the updated records, and what was found."""
        unknown: list[VideoRecord] = []
        substreams: set[tuple[str, str]] = set()
        for source, listing in listings.items():
            skipped = find_redundant_substreams(
                self._layouts, source, listing.files, self._records.values(), self._forgotten
            )
            substreams.update((source, path) for path in skipped)
            files = {path: file for path, file in listing.files.items() if path not in skipped}
            listing = replace(listing, files=files)
            videos = add_listing(self._listing, source, listing, self._records)
            self._update_has_footage(source, listing)
            unknown += self._find_unknown_files(source, videos)
        results: list[VideoRecord | None] = []
        incomplete: set[str] = set()
        if unknown:
            stored = [*self._forgotten, *self._records.values()]
            hash_all |= any(r.size == UNKNOWN_STAT and r.has_footage for r in stored)
            identifier = FileIdentifier(stored, self._selector, hash_all)
            unknown.sort(key=lambda record: -record.start)
            pairs = [(record, self._listing.files[record.video]) for record in unknown]
            results = list(identifier.identify_files(pairs, progress, deadline))
            incomplete = set(identifier.incomplete)
            self._ingest_files([record for record in results if record])
        self._merge_moved_files()
        return self._records, ScanResult(
            files=self._listing.files,
            change_reasons=self._change_reasons,
            added=self._added,
            incomplete=incomplete,
            cameras=self._cameras,
            substreams=substreams,
            errors_by_path=self._listing.errors_by_path,
            forgotten=[*self._forgotten, *self._newly_forgotten] if self._newly_forgotten else (),
            forgotten_count=self._forgotten_count,
            postponed_count=len(unknown) - len(results),
            ignored_count=self._listing.ignored_count,
            unrestored_count=len(self._listing.unrestored_paths),
        )

    def _update_has_footage(self, source: str, listing: ArchiveListing) -> None:
        unreadable = tuple(f"{path}/" for path in listing.errors_by_path)
        for video, record in self._records.items():
            if record.source == source and not f"{record.path}/".startswith(unreadable):
                is_listed = record.path in listing.files
                if is_listed != record.has_footage:
                    self._records[video] = replace(record, has_footage=is_listed)

    def _find_unknown_files(self, source: str, videos: Iterable[str]) -> Iterator[VideoRecord]:
        """Yield a record for each selected file whose size and time match no record."""
        is_selected = self._selector.matches
        excluded = {(r.path, r.signature) for r in self._forgotten if r.source == source}
        for video in videos:
            file, stored = self._listing.files[video], self._records.get(video)
            if stored and file.size and stored.size == file.size:  # a copy has another checksum
                self.recognized_sources.add(source)
            if stored and stored.content and stored.signature == file.signature:
                self.recognized_sources.add(source)
                if stored.passing_error and is_selected(video, stored.camera, stored.start):
                    self._records[video] = replace(stored, passing_error=None)
                continue
            record = VideoRecord(
                *(video, file.size, file.modified_ns, file.modified_ns / 1e9),
                source=source,
                checksum=file.checksum,
                images_fps=file.fps,
            )
            if (record.path, file.signature) in excluded:
                self._exclude_file(record)
                continue
            record = self._parse_path(record)
            self._cameras.add(record.camera)
            if is_selected(video, record.camera, record.named_start):
                yield record

    def _ingest_files(self, identified: list[VideoRecord]) -> None:
        overwritten = {record.video for record in identified if record.video in self._records}
        # All displacements come first, so that files which swap names are seen as renamed.
        identified = list(map(self._displace_predecessor, identified))
        forgotten_hashes = {record.content for record in self._forgotten if record.size}
        by_content = {record.content: record for record in self._records.values() if record.content}
        missing_by_content = defaultdict(list)
        for record in self._records.values():
            if not record.has_footage and record.size:  # all empty files have one hash
                missing_by_content[record.content].append(record)
        for record in identified:
            if record.content in forgotten_hashes:
                self._newly_forgotten.append(record)
                self._exclude_file(record)
            else:
                duplicate = by_content.get(record.content)
                self._upsert_record(record, duplicate, missing_by_content[record.content])
        for video in overwritten & self._change_reasons.keys():
            self._change_reasons[video] = "its bytes changed"
        self._records = dict(sorted(self._records.items()))  # independent of the order of arrival

    def _exclude_file(self, record: VideoRecord) -> None:
        del self._listing.files[record.video]
        self._forgotten_count += 1
        self.recognized_sources.add(record.source)
        if stored := self._records.get(record.video):
            self._records[record.video] = replace(stored, has_footage=False)

    def _displace_predecessor(self, record: VideoRecord) -> VideoRecord:
        """Free the name of `record` if other bytes had it, and return `record`.

        A predecessor that was decoded keeps its rows and marks, under NAME~TIME.
        """
        predecessor = self._records.get(record.video)
        if not predecessor or record.passing_error or predecessor.content == record.content:
            return record
        del self._records[record.video]
        if predecessor.results or (predecessor.media and predecessor.media.status != "failed"):
            name = make_superseded_name(record.video, predecessor.start, self._records)
            self._records[name] = replace(
                predecessor, video=name, has_footage=False, passing_error=None
            )
            return record
        return replace(
            record, replaced=[*predecessor.replaced, *filter(None, [predecessor.content])]
        )

    def _upsert_record(
        self, record: VideoRecord, duplicate: VideoRecord | None, missing: list[VideoRecord]
    ) -> None:
        """Store `record`. `missing` has the records of the same content whose file is gone."""
        original = self._records.get(record.video)  # if the file was only touched
        if original and record.passing_error:
            self._records[record.video] = replace(original, passing_error=record.passing_error)
            return
        if not original:
            self._added.add(record.video)
            if missing:
                original = self._records.pop(missing.pop().video)
                if original.video == record.path:  # moved from another source
                    self._listing.files[original.video] = self._listing.files.pop(record.video)
                    record = replace(record, video=original.video)
        if original:
            replaced = [*original.replaced, *record.replaced]
            record = replace(record, is_new=original.is_new, replaced=replaced)
            if original.modified_ns != UNKNOWN_STAT:
                header_start = original.header_start or record.header_start
                record = self._parse_path(
                    replace(
                        record, first_modified=original.first_modified, header_start=header_start
                    )
                )
        if duplicate := original or duplicate:
            record = replace(record, media=duplicate.media, results=duplicate.results)
            if record.size:
                self.recognized_sources.add(record.source)
        else:
            record = replace(record, is_new=True)
            self._change_reasons[record.video] = "new video"
        self._records[record.video] = record

    def _merge_moved_files(self) -> None:
        """A file that reached another source before it left its first one is one video."""
        records, files = self._records, self._listing.files
        for qualified in [record for record in records.values() if record.path != record.video]:
            plain = records.get(qualified.path)
            if not plain or plain.content != qualified.content:
                continue
            if plain.has_footage != qualified.has_footage:
                del records[qualified.video]
            if qualified.has_footage and not plain.has_footage:
                if qualified.video in files:
                    files[plain.video] = files.pop(qualified.video)
                records[plain.video] = replace(
                    qualified,
                    video=plain.video,
                    first_modified=plain.first_modified,
                    replaced=[*plain.replaced, *qualified.replaced],
                    media=plain.media,
                    results=plain.results,
                )

    def _parse_path(self, record: VideoRecord) -> VideoRecord:
        camera, start = self._layouts.parse(record.path, record.first_modified, record.source)
        return replace(record, camera=camera, named_start=start)
