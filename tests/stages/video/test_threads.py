import cv2
from colors import RED, write_color_image

from stages.core.types import View
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from stages.video.threads import limit_opencv_threads
from storage.archive.file import ArchiveFile


def get_opencv_state():
    return cv2.getNumThreads(), cv2.utils.logging.getLogLevel()


def set_opencv_state(thread_count, log_level):
    cv2.setNumThreads(thread_count)
    cv2.utils.logging.setLogLevel(log_level)


def test_only_limit_opencv_threads_changes_global_state(tmp_path, request):
    initial_state = get_opencv_state()
    request.addfinalizer(lambda: set_opencv_state(*initial_state))
    set_opencv_state(3, cv2.utils.logging.LOG_LEVEL_ERROR)
    image = ArchiveFile(str(write_color_image(tmp_path / "0.png", RED)), 0, 0)
    reader = VideoReader(ArchiveFile(str(tmp_path), 0, 0, images=(image,), fps=1))
    assert list(reader.iter_snippets(SamplingSettings(), [View((8, 8))]))
    assert get_opencv_state() == (3, cv2.utils.logging.LOG_LEVEL_ERROR)
    limit_opencv_threads()
    assert get_opencv_state() == (1, cv2.utils.logging.LOG_LEVEL_SILENT)
