"""Two videos with known dates, for the tests of gc, forget, verify and retention."""

import os
import time
from datetime import UTC, datetime, timedelta

OLD_VIDEO, NEW_VIDEO = (
    f"{camera}/{datetime.now(UTC) - timedelta(days):%Y-%m-%d_%H-%M-%S}.mp4"
    for camera, days in (("gate", 40), ("yard", 2))
)


def get_content_hash(project, video):
    return project.table("videos", video)[0]["content"]


def list_cache_files(project, stage, video):
    return list(project.store.glob(f"cache/{stage}/*/{get_content_hash(project, video)}.*"))


def write_store_file(project, name, text="x", age_days=0):
    path = project.store / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - age_days * 86400,) * 2)
    return path


def list_outcomes(verify_result):
    return sorted(file["outcome"] for file in verify_result["damaged"])
