"""The interface through which the pipeline reports progress."""

LOCK_WAIT_MESSAGE = "Waiting for another run on this store"


class Progress:
    """The base class ignores every call."""

    def start_phase(self, activity: str, total: float | None = None) -> None:
        """Begin a phase of `total` units, if that is known."""

    def set_completed(self, done: float) -> None:
        """Report how many units of the current phase are complete."""

    def report_lock_wait(self) -> None:
        """Report that another process holds the store's lock."""
        self.start_phase(LOCK_WAIT_MESSAGE)
