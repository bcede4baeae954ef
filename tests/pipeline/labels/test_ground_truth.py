import re

import pytest

from pipeline.config.loader import apply_overrides
from pipeline.config.selection import Selection, Selector
from pipeline.labels.ground_truth import read_truth
from stages.text.prompts import get_class_key
from storage.errors import UsageError

VIDEO_NAMES = ["gate/é one.mp4", "gate/two.mp4", "yard/two.mp4"]
CANONICAL_CSV = "video,start_s,end_s\ngate/é one.mp4,1.5,3\nyard/two.mp4,,\n"


def read_spans(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "truth.csv"
    path.write_bytes(text.encode(encoding))
    truth = read_truth(path, VIDEO_NAMES, Selector(Selection(), "UTC"), apply_overrides({}, []))
    return {
        video: (entry.is_anomalous, [label.span for label in entry.labels if label.span])
        for video, entry in truth.videos.items()
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CANONICAL_CSV, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (CANONICAL_CSV.replace("\n", "\r\n"), "utf-8"),
        (CANONICAL_CSV.replace(",", ";").replace("1.5", "1,5"), "utf-8"),
        (CANONICAL_CSV.replace(",", "\t"), "utf-8"),
        (CANONICAL_CSV.replace(",", " , "), "utf-8"),
        (CANONICAL_CSV.upper().replace("_", " "), "utf-8"),
        ("Night of 1 March,,\n,,\n" + CANONICAL_CSV + "\n,,\n", "utf-8"),
        (CANONICAL_CSV.replace("/", "\\"), "utf-8"),
        (CANONICAL_CSV.replace("gate/é one.mp4", "e\u0301 one"), "utf-8"),
        (CANONICAL_CSV.replace("yard/", "D:\\footage\\yard\\").replace(",,", ""), "utf-8"),
    ],
)
def test_spreadsheet_variants_parse_like_canonical_csv(tmp_path, text, encoding):
    expected = {"gate/é one.mp4": (True, [(1.5, 3)]), "yard/two.mp4": (False, [])}
    assert read_spans(tmp_path, text, encoding) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label\ntwo.mp4,fire", "row 2: 'two.mp4' could be gate/two.mp4 or yard/two.mp4"),
        ("video,label\n\ngate/tow.mp4,fire", "row 3: the store has no video 'gate/tow.mp4'. Did"),
        ("video,label\ngate/two.mp4,fire\ngate/two.mp4,Normal", "row 3: with row 2"),
        ("video,label\ngate/two.mp4,0", "row 2: the label is '0'"),
        ("video,label\ngate/two.mp4,", "row 2: the label is ''"),
        ("video,start_frame,end_frame\ngate/two.mp4,9,3", "row 2: the span 9 to 3 is empty"),
        ("video,start_frame,end_frame\ngate/two.mp4,9,", "row 2: '' is not a frame number"),
        ("video;start_frame;end_frame\ngate/two.mp4;9;1.000", "thousands or a decimal"),
        ("video,start_s,end_s\ngate/two.mp4,1,5,3,5", "row 2: more cells"),
        ("video,start,end,label\ngate/two.mp4,1,2,fire", "it needs video,label or"),
        ("gate/two.mp4,fire", "no header row"),
        ("video,label\n", "has no data rows"),
        ("video,start_s,end_s\n,,\n", "has no data rows"),
    ],
)
def test_invalid_file_error_names_row_and_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read_spans(tmp_path, text)


@pytest.mark.parametrize(
    "label",
    [
        "ve\u0301lo rapide",
        "vélo\u00a0rapide",
        "vélo\u202frapide\u200b",
        "vélo  rapide",
        "\uff56élo rapide",
    ],
)
def test_unicode_variants_of_label_are_one_class(tmp_path, label):
    path = tmp_path / "labels.csv"
    path.write_text(f"video,label\ngate/two.mp4,{label}\n")
    truth = read_truth(path, VIDEO_NAMES, Selector(Selection(), "UTC"), apply_overrides({}, []))
    assert truth.videos["gate/two.mp4"].labels[0].name == "vélo rapide"
    assert get_class_key(label) == get_class_key("Vélo_rapide") == "vélo rapide"
