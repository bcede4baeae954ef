import pytest

from storage.fs.atomic import atomic_output_file


def test_atomic_output_file_replaces_target_only_on_success(tmp_path):
    path = tmp_path / "clip.mp4"
    with atomic_output_file(path) as temporary_path:
        assert temporary_path.suffix == ".mp4"
        temporary_path.write_text("complete")
        assert not path.exists()
    with pytest.raises(RuntimeError), atomic_output_file(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "complete"}
