"""OpenCV's process-wide settings, which only the owner of the process may change."""


def limit_opencv_threads() -> None:
    """Disable OpenCV's thread pool and its log output, for the whole process.

    Executors run one batch per core, so a thread pool would oversubscribe the CPUs. OpenCV would
    log each corrupt image to stderr, although the reader already reports it as a gap.
    """
    import cv2

    cv2.setNumThreads(0)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
