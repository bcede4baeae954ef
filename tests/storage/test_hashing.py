import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.hashing import hash_json

JSON_OBJECTS = st.dictionaries(st.text(), st.integers() | st.text() | st.lists(st.text()))


@pytest.mark.slow
@given(JSON_OBJECTS, JSON_OBJECTS)
def test_hash_json_is_equal_only_for_equal_values(first, second):
    assert hash_json(first) == hash_json(dict(reversed(first.items())))
    assert (hash_json(first) == hash_json(second)) == (first == second)
