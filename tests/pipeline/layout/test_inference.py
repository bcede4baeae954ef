"""Layout inference on recorders' paths: literal, generated from templates, and random."""

import random
from datetime import UTC, datetime

import pytest
from layout_simulator import LayoutSimulator
from recorder_paths import CAMERA_NAMES, OTHER_TEMPLATES, REFERENCE_TEMPLATES, generate_archive

from pipeline.layout import Layouts

TEMPLATES = REFERENCE_TEMPLATES | OTHER_TEMPLATES
# Each archive maps a path to its camera and its start on 2026-03-01.
SMALL_ARCHIVES = [
    {
        "2026-03-01/22/gate/00.00.mp4": ("gate", "22:00:00"),
        "2026-03-01/22/yard/05.10.mp4": ("yard", "22:05:10"),
    },
    {
        "recordings/2026-03-01/22/gate/00.00.mp4": ("gate", "22:00:00"),
        "recordings/2026-03-01/22/yard/05.10.mp4": ("yard", "22:05:10"),
    },
    {
        "1/2026-03-01/1234/1234-video.mp4": ("1", None),
        "2/2026-03-01/123456/123456-video.mp4": ("2", None),
        "2/2026-03-01/987654/987654-video.mp4": ("2", None),
    },
    {
        "3/26/03/01/22/00/00/1236-video.mp4": ("3", "22:00:00"),
        "4/26/03/01/22/05/10/1237-video.mp4": ("4", "22:05:10"),
    },
    {
        "2026/03/01/Gate_01_20260301220000.mp4": ("Gate_01", "22:00:00"),
        "2026/03/01/Yard_02_20260301220510.mp4": ("Yard_02", "22:05:10"),
    },
    {
        "gate/2026-03-01/001/dav/22/22.00.00-22.15.00[M][0@0][0].dav": ("gate", "22:00:00"),
        "yard/2026-03-01/001/dav/22/22.05.10-22.15.00[R][0@0][0].dav": ("yard", "22:05:10"),
    },
    {
        "gate/2026-03-01/22.00.00-22.15.00[M][0@0][0].dav": ("gate", "22:00:00"),
        "yard/2026-03-01/22.05.10-22.15.00[M][0@0][0].dav": ("yard", "22:05:10"),
    },
    {
        "ch01_20260301220000.mp4": ("ch01", "22:00:00"),
        "ch02_20260301220510.mp4": ("ch02", "22:05:10"),
    },
    {
        "Front Gate/2026-03-01/2026-03-01T22-00-00 motion.mp4": ("Front Gate", "22:00:00"),
        "Yard/2026-03-01/2026-03-01T22-05-10 smartDetectZone (person).mp4": ("Yard", "22:05:10"),
    },
    {
        "Front Gate - 3-1-2026, 10.00.00pm.mp4": ("Front Gate", "22:00:00"),
        "Yard - 3-1-2026, 10.05.10pm.mp4": ("Yard", "22:05:10"),
    },
    {
        "Gate/20260301PM/Gate-20260301-220000-1772402400.mp4": ("Gate", "22:00:00"),
        "Yard/20260301PM/Yard-20260301-220510-1772402710123-1.mp4": ("Yard", "22:05:10"),
    },
    {
        "gate/1772402400-1772402460.mp4": ("gate", "22:00:00"),
        "yard/1772402710-1772402770.mp4": ("yard", "22:05:10"),
    },
    {
        "gate/2026Y03M01D22H/00M00S60.mp4": ("gate", "22:00:00"),
        "yard/2026Y03M01D22H/E105M10S50.mp4": ("yard", "22:05:10"),
    },
    {
        "Camera1/2026-03-01/22-00-00.mp4": ("Camera1", "22:00:00"),
        "Camera2/2026-03-01/22-05-10.mp4": ("Camera2", "22:05:10"),
    },
    {
        "gate/2026-03-01T22-00-00.mp4": ("gate", "22:00:00"),
        "yard/2026-03-01T22-05-10.mp4": ("yard", "22:05:10"),
    },
    {
        "porch/1772402400.m4s": ("porch", "22:00:00"),
        "porch/1772402710.m4s": ("porch", "22:05:10"),
    },
]
ARCHIVE_KINDS = {
    "two_files": {"cameras": CAMERA_NAMES[:2], "file_count": 1, "is_continuous": False},
    "continuous": {},
    "triggered": {"is_continuous": False},
    "one_camera": {"cameras": ("gate",), "is_continuous": False},
}


def ingest_recordings(simulator, recordings):
    return simulator.run_inference(
        {recording.path: recording.modified_s for recording in recordings}
    )


def assert_cameras_and_starts_match(simulator, recordings):
    records = [simulator.records[recording.path] for recording in recordings]
    expected_starts = [recording.start_s for recording in recordings]
    assert [record.named_start for record in records] == expected_starts
    pairs = {
        (recording.camera, simulator.records[recording.path].camera) for recording in recordings
    }
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())), recordings[0].path


@pytest.mark.parametrize("archive", SMALL_ARCHIVES, ids=lambda archive: next(iter(archive)))
def test_small_archive_is_inferred(archive):
    simulator = LayoutSimulator()
    assert simulator.run_inference(list(archive)) == [camera for camera, _ in archive.values()]
    expected = [time and f"2026-03-01 {time}" for _, time in archive.values()]
    assert simulator.get_start_times(archive) == expected


@pytest.mark.parametrize("name", TEMPLATES)
def test_generated_archive_is_inferred(name):
    for options in ARCHIVE_KINDS.values():
        simulator, recordings = LayoutSimulator(), generate_archive(TEMPLATES[name], **options)
        ingest_recordings(simulator, recordings)
        assert_cameras_and_starts_match(simulator, recordings)


def generate_template(rng):
    """Return a random combination of camera position, date, time and decorations."""
    date = rng.choice(
        ["%Y-%m-%d", "%Y%m%d", "%Y_%m_%d", "%Y.%m.%d", "%d-%m-%Y", "%m.%d.%Y", "%d%b%Y"]
    )
    time = rng.choice(["%H-%M-%S", "%H%M%S", "%H.%M.%S", "%Hh%Mm%Ss", "%I.%M.%S %p"])
    directories, name = rng.choice(
        [
            ([], f"{{t:{date}_{time}}}"),
            ([f"{{t:{date}}}"], f"{{t:{time}}}"),
            (["{t:%Y/%m/%d}"], f"{{t:{date}-{time}}}"),
            ([f"{{t:{date}/%H}}"], "{t:%M-%S}"),
            (["{t:%Y-%m}"], "{epoch}"),
        ]
    )
    position = rng.choice(["above", "below", "prefix", "suffix"])
    if position == "prefix":
        name = "{camera}_" + name
    elif position == "suffix":
        name += "_{camera}"
    else:
        directories.insert(0 if position == "above" else len(directories), "{camera}")
    parent = rng.choice([[], ["recordings"], ["lyon"], ["backup", "nvr"]])
    ending = rng.choice(["", "_{trigger}", "_{index}", "_{hash}", "[{letter}]", "_{duration}s"])
    return "/".join([*parent, *directories, name + ending + ".mp4"])


@pytest.mark.parametrize("seed", range(100))
def test_camera_names_are_stable_across_runs(seed):
    rng = random.Random(seed)
    template = generate_template(rng) if seed % 2 else rng.choice(list(TEMPLATES.values()))
    first_start = datetime(
        2026, rng.randint(1, 12), rng.randint(1, 28), rng.randrange(24), tzinfo=UTC
    )
    recordings = generate_archive(
        template,
        file_count=40,
        is_continuous=rng.random() < 0.5,
        first_start=first_start,
        seed=seed,
    )
    simulator, cameras, ingested = LayoutSimulator(), {}, []
    for night in range(4):  # one more camera each night, and older files are deleted
        listed = [
            recording
            for recording in recordings[night * 40 : (night + 1) * 40]
            if recording.camera in CAMERA_NAMES[: night + 1]
        ]
        ingest_recordings(simulator, listed)
        assert all(simulator.records[path].camera == name for path, name in cameras.items()), (
            template
        )
        cameras = {path: record.camera for path, record in simulator.records.items()}
        ingested += listed
        assert_cameras_and_starts_match(simulator, ingested)
    loaded = Layouts.from_manifest(simulator.manifest, simulator.settings)
    assert [loaded.parse(recording.path, recording.modified_s) for recording in ingested] == [
        (cameras[recording.path], recording.start_s) for recording in ingested
    ]


@pytest.mark.slow
def test_arbitrary_paths_are_parsed_without_errors():
    rng = random.Random(0)
    fragments = [
        *"//--__.. ,=#~@[]()TZM٣²é\udcff\n",
        *("2026", "03", "01", "22", "7", "20260301", "220510", "1772402400", "9999", "Mar", "pm"),
        *("gate", "ch01", "sub", "main", "motion", "camera=", "a1b2c3", "2026-03-01_22-05-10"),
    ]
    for _ in range(300):
        paths = ["".join(rng.choices(fragments, k=rng.randint(1, 14))) + ".mp4" for _ in range(8)]
        simulator = LayoutSimulator("archive.date_order=dmy", "archive.timezone=Europe/Paris")
        assert all(simulator.run_inference([path for path in paths if "//" not in f"/{path}"]))
        simulator.layouts.find_substreams("default", paths)
        simulator.layouts.describe()
