"""Which tokens are cameras, how cameras are named, and sub streams."""

import pytest
from layout_simulator import COPY_TIME, LayoutSimulator
from recorder_paths import OTHER_TEMPLATES, REFERENCE_TEMPLATES, generate_archive

from pipeline.config.loader import apply_overrides
from pipeline.layout import Layouts, infer_layouts
from storage.errors import NightsiftError

T1, T2, T3 = "20260301_220000", "20260301_220510", "20260301_221020"


@pytest.mark.parametrize(
    "expected",
    [
        {"fights/a001.mp4": "fights", "normal/b001.mp4": "normal"},
        {"ped1/test/Test001.mp4": "ped1", "ped1/baseline/Train001.mp4": "ped1"},
        {"Arrest001.mp4": "default", "Burglary002_x264.mp4": "default", "01_0015.mp4": "default"},
        {
            "i5/test/2004080517x01652_heavy.mp4": "i5",
            "i5/baseline/2004080516x01640_light.mp4": "i5",
        },
        {f"gate/ch01_{T1}.mp4": "gate", f"yard/ch01_{T1}.mp4": "yard"},
        {f"gate/ch01_{T1}.mp4": "gate"},
        {f"recordings/{T1}.mp4": "recordings"},
        {f"main/{T1}.mp4": "main", f"gate/{T1}.mp4": "gate"},
        {f"01/{T1}.mp4": "01", f"02/{T2}.mp4": "02"},
        {
            f"gate/ch01_{T1}.mp4": "gate/ch01",
            f"gate/ch02_{T2}.mp4": "gate/ch02",
            f"yard/{T1}.mp4": "yard",
        },
        {f"a/gate/{T1}.mp4": "a/gate", f"a/yard/{T2}.mp4": "a/yard", f"b/gate/{T1}.mp4": "b"},
        {f"gate/motion/{T1}.mp4": "gate", f"gate/continuous/{T1}.mp4": "gate"},
        {f"gate/{T1}_person.mp4": "gate", f"gate/{T2}_car.mp4": "gate", "gate/a.mp4": "gate"},
        {f"gate/{T1}_fox.mp4": "gate", f"gate/{T2}_owl.mp4": "gate", f"yard/{T1}.mp4": "yard"},
        {f"motion_{T1}.mp4": "default", f"person_{T2}.mp4": "default"},
        {f"gate_motion_{T1}.mp4": "gate", f"gate_person_{T2}.mp4": "gate"},
        {f"1041_{T1}.mp4": "default", f"1042_{T2}.mp4": "default"},
        {
            f"car_park_{T1}.mp4": "car_park",
            f"main_gate_{T2}.mp4": "main_gate",
            f"gate_{T3}.mp4": "gate",
        },
        {f"Front Door_{T1}.mp4": "Front Door", f"Front_{T2}.mp4": "Front"},
        {f"dock_1_{T1}.mp4": "dock_1", f"dock_2_{T2}.mp4": "dock_2", f"dock_{T3}.mp4": "dock"},
        {f"Entrée_{T1}.mp4": "Entrée", f"玄関_{T2}.mp4": "玄関"},
        {f"car/{T1}.mp4": "car", f"bus/{T2}.mp4": "bus", f"gate/{T1}.mp4": "gate"},
        {f"car/{T1}.mp4": "default", f"person/{T2}.mp4": "default"},
        {f"{T1}_1.mp4": "1", f"{T1}_2.mp4": "2"},
        {f"gate/{T1}.mp4": "gate", f"gate/{T1} (1).mp4": "gate"},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_camera_is_inferred_from_paths(expected):
    assert LayoutSimulator().run_inference(list(expected)) == list(expected.values())


def test_directories_can_have_different_layouts():
    templates = {
        "gate": REFERENCE_TEMPLATES["dahua_card"],
        "yard": REFERENCE_TEMPLATES["tapo"],
        "dock": OTHER_TEMPLATES["motion"],
        "roof": OTHER_TEMPLATES["wyze"],
        "shed": OTHER_TEMPLATES["reolink_card"],
    }
    recordings = [
        recording
        for camera, template in templates.items()
        for recording in generate_archive(template, cameras=(camera,), is_continuous=False)
    ]
    simulator = LayoutSimulator()
    paths, cameras, starts_s, _ = map(list, zip(*recordings, strict=True))
    assert simulator.run_inference(paths) == cameras
    assert [record.named_start for record in simulator.records.values()] == starts_s


def test_second_channel_does_not_rename_first():
    simulator = LayoutSimulator()
    assert simulator.run_inference([f"gate/ch01_{T1}.mp4"]) == ["gate"]
    assert simulator.run_inference([f"gate/ch02_{T2}.mp4"]) == ["ch02"]
    simulator.records.clear()
    assert simulator.run_inference([f"gate/ch02_{T3}.mp4", f"gate/ch01_{T3}.mp4"]) == [
        "ch02",
        "gate",
    ]


def test_recorded_camera_keeps_name_when_not_split():
    simulator = LayoutSimulator(old_paths=[f"ch01_{T1}.mp4"])
    assert (
        Layouts.from_manifest(None, simulator.settings).parse(f"ch01_{T1}.mp4", 0)[0] == "default"
    )
    assert simulator.run_inference([f"ch01_{T2}.mp4", f"ch02_{T2}.mp4"]) == ["default", "ch02"]


def test_merged_camera_is_split_unless_protected():
    paths = [f"nvr/ch01_{T1}.mp4", f"nvr/ch02_{T2}.mp4"]
    assert LayoutSimulator(old_paths=paths).run_inference(paths) == ["ch01", "ch02"]
    simulator = LayoutSimulator("cameras.nvr.timezone=UTC", old_paths=paths)
    assert simulator.run_inference(paths) == ["nvr", "nvr"]
    simulator = LayoutSimulator(old_paths=paths)
    assert simulator.run_inference(paths, protected=["nvr"]) == ["nvr", "nvr"]
    assert simulator.run_inference([f"nvr/ch02_{T3}.mp4"], protected=["nvr"]) == ["nvr"]
    assert simulator.run_inference(paths, protected=["nvr"]) == ["nvr", "nvr"]
    (note,) = simulator.layouts.describe()["default"]["notes"]
    assert "'nvr'" in note and "ch01, ch02" in note
    assert simulator.run_inference(paths) == ["ch01", "ch02"]


def test_sources_do_not_share_a_shortened_name():
    listed = {
        project: {f"{project}/{camera}/{T1}.mp4": COPY_TIME for camera in ("gate", "yard")}
        for project in ("lyon", "metz")
    }
    layouts = infer_layouts(None, listed, [], apply_overrides({}, []))
    cameras = [layouts.parse(path, 0, project)[0] for project in listed for path in listed[project]]
    assert cameras == ["gate", "yard", "metz/gate", "metz/yard"]


@pytest.mark.parametrize(
    ("main", "sub"),
    [
        ("gate/RecM01_{}_220500_6D28808.mp4", "gate/RecS01_{}_220500_1A468F9.mp4"),
        ("gate/main/{}.mp4", "gate/sub/{}.mp4"),
        ("gate/{}.mp4", "gate_sub/{}.mp4"),
        ("gate_main_{}.mp4", "gate_extra1_{}.mp4"),
        ("hi_quality/gate/{}.mkv", "low_quality/gate/{}.mkv"),
    ],
)
def test_substream_is_skipped_only_if_main_stream_exists(main, sub):
    simulator = LayoutSimulator()
    paths = [main.format(T1), sub.format("20260301_220001"), sub.format(T2)]
    assert simulator.run_inference(paths) == ["gate"] * 3
    assert simulator.layouts.find_substreams("default", paths) == {paths[1]}
    simulator.run_inference(paths[1:])  # the main stream is only in the store
    assert simulator.layouts.find_substreams("default", paths[1:]) == {paths[1]}


def test_other_cameras_are_not_sub_streams():
    simulator = LayoutSimulator()
    paths = [f"{name}_{T1}.mp4" for name in ("main_gate", "sub_gate", "yard_sub")]
    simulator.run_inference(paths)
    assert simulator.layouts.find_substreams("default", paths) == set()


def test_describe_returns_templates_with_examples():
    simulator, path = LayoutSimulator(), "recordings/2026-03-01/22/gate/05.10.mp4"
    simulator.run_inference([path, "recordings/2026-03-01/22/yard/00.00.mp4"])
    template = "recordings/{year}-{month}-{day}/{hour}/{camera}/{minute}.{second}.mp4"
    example = {"path": path, "camera": "gate", "start_utc": "2026-03-01T22:05:10+00:00"}
    templates = [{"template": template, "path_count": 2, "example": example}]
    assert simulator.layouts.describe() == {
        "default": {"path_count": 2, "templates": templates, "notes": []}
    }
    assert simulator.layouts.parse(f"{path}~20260301T220510Z", 0) == simulator.layouts.parse(
        path, 0
    )


def test_unknown_layout_version_is_rejected():
    with pytest.raises(NightsiftError, match="its version is 9"):
        Layouts.from_manifest({"version": 9}, apply_overrides({}, []))
