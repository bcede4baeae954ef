import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_server import ACCESS_KEY, SECRET_KEY

from pipeline.execution.executor import InProcessExecutor
from pipeline.inventory.archives import find_archive_file
from pipeline.inventory.persistence import load_inventory
from pipeline.labels.marks import MarkStore, VideoTimeRange
from storage.archive.listing import list_archive
from storage.errors import NightsiftError, UsageError, format_error
from storage.fs.paths import list_files, resolve_path
from storage.store import lease
from storage.store.layout import Store

pytestmark = pytest.mark.slow

GATE_VIDEO, SPECIAL_CHARACTER_VIDEO = (
    "gate/2026-03-01_22-00-00.mp4",
    "a b/é 100%d #1 [x]?+* 2026-03-02_22-00-00.mp4",
)


def move_to_bucket(project, s3):
    s3.upload_directory(project.archive, f"{s3.url}/archive")
    project.archive = f"{s3.url}/archive"


def pop_downloaded_bytes(s3):
    counts = Counter()
    for key, first, last in s3.downloads:
        if "/archive/" in key and "/store/" not in key:
            counts[key.partition("/archive/")[2]] += last + 1 - first
    s3.downloads.clear()
    return counts


def drop_hash_columns(tables):
    hashes = ("content", "stamp", "event_id")
    return [{k: v for k, v in r.items() if k not in hashes} for t in tables.values() for r in t]


def test_bucket_gives_local_tables_and_downloads_bytes_once(text_project, s3, tmp_path):
    text_project.add(GATE_VIDEO, SPECIAL_CHARACTER_VIDEO)
    long = text_project.add(
        "gate/2026-03-03_22-00-00.mov", frames=70, codec="rawvideo", pixels="rgb24"
    )
    (text_project.archive / "gate/._x.mp4").write_text("clutter")
    sizes = {
        name: file.size
        for name, file in list_archive(text_project.archive, 0, tmp_path, tmp_path).files.items()
    }
    text_project.run()
    local = text_project.tables()
    move_to_bucket(text_project, s3)
    text_project.store = f"{s3.url}/archive/store"
    assert text_project.plan()["videos"]["stale"] == 3
    assert max(pop_downloaded_bytes(s3).values()) < long.stat().st_size / 2

    assert text_project.run()["ignored"] == 1
    fetched = pop_downloaded_bytes(s3)
    assert fetched.keys() == sizes.keys()
    assert all(fetched[name] <= size for name, size in sizes.items())
    assert drop_hash_columns(text_project.tables()) == drop_hash_columns(local)

    s3.downloads.clear()
    assert text_project.run("text.anomalies=flood")["videos"]["processed"] == 3
    assert not pop_downloaded_bytes(s3)
    assert not list(tmp_path.glob("machine/nightsift/stores/*/.unfinished"))
    store = Store.open(text_project.store, must_exist=True)
    with find_archive_file(store, load_inventory(store)[SPECIAL_CHARACTER_VIDEO]).open() as file:
        assert file.read() == (tmp_path / "archive" / SPECIAL_CHARACTER_VIDEO).read_bytes()
    written = [*s3.fs.cat(s3.fs.find(text_project.store)).values(), pickle.dumps(store)]
    assert not any(word.encode() in data for word in (ACCESS_KEY, SECRET_KEY) for data in written)


def test_footage_that_moves_into_and_within_a_bucket_is_not_decoded_again(text_project, s3):
    text_project.add(GATE_VIDEO)
    text_project.run()
    before = text_project.tables()
    move_to_bucket(text_project, s3)
    assert text_project.run()["decoded"] == 0
    assert text_project.tables() == before
    s3.fs.mv(f"{text_project.archive}/{GATE_VIDEO}", f"{text_project.archive}/door/1.mp4")
    assert text_project.run()["decoded"] == 0
    assert [row["video"] for row in text_project.table("videos")] == ["door/1.mp4"]


@pytest.mark.parametrize("part_mib", [0, 5])
def test_footage_that_moves_out_of_a_bucket_keeps_its_results_and_marks(text_project, s3, part_mib):
    directory, path = text_project.archive, text_project.add(GATE_VIDEO)
    with path.open("ab") as file:  # padding, for an upload in three parts
        file.write((11 << 20).to_bytes(4) + b"free" + bytes((11 << 20) - 8))
    text_project.archive = f"{s3.url}/archive"
    s3.fs.put_file(
        str(path), f"{text_project.archive}/{GATE_VIDEO}", chunksize=(part_mib or 50) << 20
    )
    assert s3.fs.info(f"{text_project.archive}/{GATE_VIDEO}")["ETag"].endswith('-3"') == bool(
        part_mib
    )
    text_project.run()
    store, content = (
        Store.open(text_project.store, must_exist=True),
        text_project.table("videos")[0]["content"],
    )
    MarkStore(store).set_verdict(
        text_project.table("events")[0], lambda v: VideoTimeRange(v, content, 0, 9), "true"
    )
    text_project.archive = directory
    for name in ("b.mp4", "c.mp4", "d.mp4"):
        assert text_project.run()["decoded"] == 0
        assert text_project.table("events")[0]["verdict"] == "true"
        path = path.rename(path.with_name(name))
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert text_project.run()["decoded"] == 1


def test_changed_object_is_decoded_again(text_project, s3):
    directory = text_project.archive
    text_project.add(GATE_VIDEO)
    move_to_bucket(text_project, s3)
    text_project.run()
    text_project.archive = directory
    text_project.add(GATE_VIDEO, frames=50)
    move_to_bucket(text_project, s3)
    assert text_project.run()["decoded"] == 1
    assert text_project.table("videos")[0]["frames"] == 50


def test_a_listing_goes_past_its_first_page(s3, tmp_path):
    s3.fs.pipe({f"{s3.url}/{number}.mp4": b"" for number in range(1010)})
    assert len(list_archive(resolve_path(s3.url), 0, tmp_path, tmp_path).files) == 1010


def test_unreachable_archive_does_not_block_others_or_lose_rows(text_project, s3, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3.fs.pipe_file(f"{s3.url}/depot/1.mp4", (path := text_project.add("1.mp4")).read_bytes())
    path.unlink()
    text_project.add(GATE_VIDEO)
    text_project.run()
    text_project.run_on(f"depot={s3.url}/depot")
    text_project.add("gate/new.mp4")
    with s3.simulate_outage(), pytest.raises(NightsiftError, match="cannot list the archive s3://"):
        text_project.run_on(None)
    rows = [
        (row["source"], row["status"], row["has_footage"]) for row in text_project.table("videos")
    ]
    assert rows == [("depot", "ok", True), ("default", "ok", True), ("default", "ok", True)]


def test_server_error_is_not_treated_as_corruption(text_project, s3, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    text_project.add(GATE_VIDEO)
    move_to_bucket(text_project, s3)

    execute_jobs = InProcessExecutor.execute_jobs

    def execute_during_outage(executor, jobs, options):
        with s3.simulate_outage():
            return list(execute_jobs(executor, jobs, options))

    with monkeypatch.context() as patch:
        patch.setattr(InProcessExecutor, "execute_jobs", execute_during_outage)
        [failure] = text_project.run()["failures"]
    assert failure["error"].startswith("could not be read")
    assert text_project.run()["videos"] == {"total": 1, "processed": 1, "cached": 0, "failed": 0}
    text_project.store = f"{s3.url}/store"
    text_project.run()
    store = Store.open(text_project.store, must_exist=True)
    with s3.simulate_outage(), pytest.raises(OSError):
        load_inventory(store)


def test_maintenance_in_a_bucket(text_project, s3):
    text_project.store = f"{s3.url}/store"
    text_project.add(GATE_VIDEO, "yard/1.mp4")
    text_project.run("text.anomalies=flood")
    text_project.run()
    first, _ = s3.fs.glob(f"{text_project.store}/cache/embeddings/*/*.h5")
    s3.fs.pipe_file(first, s3.fs.cat_file(first)[:1000])
    assert [file["outcome"] for file in text_project.verify()["damaged"]] == ["repaired"]
    assert text_project.gc()["files"] == 4
    content_hash = text_project.table("videos", GATE_VIDEO)[0]["content"]
    text_project.forget(cameras=["gate"])
    assert not [name for name in s3.fs.find(text_project.store) if content_hash in name]
    assert text_project.run()["videos"] == {"total": 1, "processed": 0, "cached": 1, "failed": 0}


def test_a_model_is_trained_and_used_in_a_bucket(rules_project, s3):
    project = rules_project
    project.store = f"{s3.url}/store"
    project.add("a.mp4", "b.mp4")
    project.run()
    project.train("video,label\na.mp4,normal\nb.mp4,fight\n", "train.steps=2")
    project.rescore("run.scorers=m")
    assert {row["scorer"] for row in project.table("scores")} == {"rules", "m"}
    assert not list_files(resolve_path(project.store) / "training")


def test_other_file_system_gives_the_same_tables(text_project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machine"))
    archive = resolve_path(f"memory://{tmp_path.name}/archive")
    (archive / GATE_VIDEO).write_bytes(text_project.add(GATE_VIDEO).read_bytes())
    text_project.run()
    local = text_project.tables()
    text_project.archive, text_project.store = archive, f"memory://{tmp_path.name}/store"
    assert [text_project.run()["decoded"] for _ in range(2)] == [1, 0]
    assert text_project.tables() == local


@pytest.mark.parametrize("url", ["s3://id:hush@bucket/x", "s3://id:hu/sh@b", "s3://b/x?sig=hush"])
def test_credentials_in_a_url_are_refused_and_not_repeated(text_project, s3, url):
    for attribute in ("archive", "store"):
        setattr(text_project, attribute, url)
        with pytest.raises(UsageError, match="no password") as raised:
            text_project.run()
        assert "hu" not in str(raised.value)
    assert format_error(OSError('at "ftp://a:hush@b/c?sig=hush"')) == 'at "ftp://b/c"'


def test_concurrent_exclusive_writes_raise_file_exists_error(s3):
    store = Store.open(f"{s3.url}/store", must_exist=False)
    with store.acquire_lock(pytest.fail), ThreadPoolExecutor(8) as pool:
        path = store.root / "precisions/key/default"
        writes = [pool.submit(store.write_file, path, b"int8", exclusive=True) for _ in range(8)]
        error_types = Counter(type(write.exception()) for write in writes)
    assert error_types == {type(None): 1, FileExistsError: 7}


class LockRefusedError(Exception):
    pass


def refuse_to_wait():
    raise LockRefusedError


def test_lease_is_exclusive_and_expires(s3, monkeypatch, tmp_path):
    monkeypatch.setattr(lease, "LEASE_DURATION_S", 3)
    store = Store.open(f"{s3.url}/store", must_exist=False)
    other = lease.Lease(store.root / ".lease", "other")
    with (
        store.acquire_lock(refuse_to_wait),
        pytest.raises(LockRefusedError),
        other.acquire(refuse_to_wait),
    ):
        pass
    with other.acquire(refuse_to_wait):
        with pytest.raises(LockRefusedError), store.acquire_lock(refuse_to_wait):
            pass
        monkeypatch.setattr(other, "_renew", lambda: None)  # its machine is suspended
        waits = []
        with store.acquire_lock(lambda: waits.append(1)):
            assert waits
        monkeypatch.delattr(other, "_renew")
        with pytest.raises(NightsiftError, match="another took over"):
            other.check_ownership()


def test_a_killed_runs_lease_does_not_delay_its_own_machine(s3):
    store = Store.open(f"{s3.url}/store", must_exist=False)
    with store.acquire_lock(refuse_to_wait):
        lease_files = s3.fs.cat(s3.fs.find(f"{s3.url}/store/.lease"))
    s3.fs.pipe(lease_files)
    with store.acquire_lock(refuse_to_wait):
        assert len(lease_files) == 2


@pytest.mark.parametrize("has_lapsed", [False, True])
def test_transient_rival_claim_does_not_revoke_the_lease(tmp_path, monkeypatch, has_lapsed):
    directory = resolve_path(f"memory://{tmp_path.name}")
    holder, rival = lease.Lease(directory, "own"), lease.Lease(directory, "rival")
    monkeypatch.setattr(lease, "_sleep_with_jitter", (directory / "rival").unlink)
    with holder.acquire(refuse_to_wait):
        rival._write_run_id("rival")
        holder._renewed_s -= lease.LEASE_DURATION_S * has_lapsed
        holder.check_ownership()
        assert (directory / "own").exists()
