from stages.text.prompts import get_class_key


def test_class_key_ignores_case_separators_and_plural():
    spellings = ("RoadAccidents", "road_accident", "Road  accident")
    assert set(map(get_class_key, spellings)) == {"road accident"}


def test_class_key_keeps_final_s_of_singular_nouns():
    keys = [get_class_key(name) for name in ("trespass", "bus", "ARSON")]
    assert keys == ["trespass", "bus", "arson"]
