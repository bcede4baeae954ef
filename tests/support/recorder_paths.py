"""Path templates of recorders, and a generator of archives with known cameras and start times.

A template is a format string over: `camera`, `number` (the camera's, from 1), `t` and `end`
(datetimes), `epoch`, `index` (a counter over the archive), `daily_index` (a counter of one camera
and day), `mac`, `uuid` (both constant for a camera), `hash`, `random`, `trigger` and `letter`.
"""

# ruff: noqa: E501

import hashlib
import random
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

REFERENCE_TEMPLATES = {
    "frigate": "{t:%Y-%m-%d/%H}/{camera}/{t:%M.%S}.mp4",
    "frigate_parent": "recordings/{t:%Y-%m-%d/%H}/{camera}/{t:%M.%S}.mp4",
    "zoneminder_deep": "{number}/{t:%y/%m/%d/%H/%M/%S}/{index}-video.mp4",
    "reolink_ftp": "{t:%Y/%m/%d}/{camera}_{number:02}_{t:%Y%m%d%H%M%S}.mp4",
    "dahua_card": "{camera}/{t:%Y-%m-%d}/001/dav/{t:%H/%H.%M.%S}-{end:%H.%M.%S}[{letter}][0@0][0].dav",
    "dahua_date": "{camera}/{t:%Y-%m-%d/%H.%M.%S}-{end:%H.%M.%S}[{letter}][0@0][0].dav",
    "hikvision": "ch{number:02}_{t:%Y%m%d%H%M%S}.mp4",
    "unifi_backup": "{camera}/{t:%Y-%m-%d/%Y-%m-%dT%H-%M-%S} {trigger}.mp4",
    "unifi_export": "{camera} - {t.month}-{t.day}-{t:%Y, %I.%M.%S%p}.mp4",
    "synology": "{camera}/{t:%Y%m%d%p}/{camera}-{t:%Y%m%d-%H%M%S}-{epoch}.mp4",
    "tapo": "{camera}/{epoch}-{end_epoch}.mp4",
    "yi": "{camera}/{t:%YY%mM%dD%HH/%MM%SS}60.mp4",
    "motioneye": "Camera{number}/{t:%Y-%m-%d/%H-%M-%S}.mp4",
    "shinobi": "{camera}/{t:%Y-%m-%dT%H-%M-%S}.mp4",
    "viseron": "{camera}/{epoch}.m4s",
}
OTHER_TEMPLATES = {
    "blue_iris": "New/{camera}.{t:%Y%m%d_%H%M%S}.mp4",
    "blue_iris_monthly": "{t:%Y%m}/{camera}.{t:%Y%m%d_%H%M%S}Z.mp4",
    "blue_iris_suffix": "{t:%Y%m%d_%H%M%S}.{camera}.mp4",
    "agent_dvr": "video/{camera}/{number}_{t:%Y-%m-%d_%H-%M-%S}_{random:03}.mkv",
    "axis": "{t:%Y%m%d/%H/%Y%m%d_%H%M%S}_{hash:.4}_{mac}/{t:%Y%m%d_%H/%Y%m%d_%H%M%S}_{hash2:.4}.mkv",
    "amcrest_ftp": "AMC0{mac}/{t:%Y-%m-%d}/001/dav/{t:%H/%H.%M.%S}-{end:%H.%M.%S}[{letter}][0@0][0].mp4",
    "amcrest_export": "N884A6_ch{number}_main_{t:%Y%m%d%H%M%S}_{end:%Y%m%d%H%M%S}.mp4",
    "foscam": "IPCamera/FI9805W_{mac}/record/MDalarm_{t:%Y%m%d_%H%M%S}.mkv",
    "wyze": "{camera}/record/{t:%Y%m%d/%H/%M}.mp4",
    "xiaomi": "xiaomi_camera_videos/{mac}/{t:%Y%m%d%H/%MM%SS}_{epoch}.mp4",
    "xiaomi_new": "XiaomiCamera_00_{mac}/00_{t:%Y%m%d%H%M%S}_{end:%Y%m%d%H%M%S}.mp4",
    "eufy": "T8210P{number:010}/{t:%Y%m/%Y%m%d/%Y%m%d%H%M%S}.mp4",
    "ring": "{camera}_{t:%Y-%m-%d_%H-%M-%S}_{trigger}_73{random:03}{index:014}.mp4",
    "arlo": "{t:%Y-%m-%d}/{camera}/{t:%H:%M:%S}+{duration}s.mp4",
    "blink": "{camera}-{t:%Y-%m-%dt%H-%M-%S}-00-00.mp4",
    "blink_usb": "blink/{t:%y-%m/%y-%m-%d/%H-%M-%S}_{camera}_{daily_index:03}.mp4",
    "nest": "{uuid}/{epoch}-camera_{trigger}.mp4",
    "teslacam": "TeslaCam/SentryClips/{end:%Y-%m-%d_%H-%M-%S}/{t:%Y-%m-%d_%H-%M-%S}-{camera}.mp4",
    "viofo": "DCIM/Movie/{t:%Y_%m%d_%H%M%S}_{index:05}{direction}.MP4",
    "blackvue": "Record/{t:%Y%m%d_%H%M%S}_{letter}{direction}.mp4",
    "seventy_mai": "Normal/{camera}/NO{t:%Y%m%d-%H%M%S}-{index:06}.MP4",
    "short_year_dashcam": "{camera}/{t:%y%m%d_%H%M%S}_{daily_index:03}.MOV",
    "scrypted": "scrypted-{number}/{day_epoch}000/{epoch}000.mp4",
    "mediamtx": "recordings/{camera}/{t:%Y-%m-%d_%H-%M-%S}-{random:06}.mp4",
    "moonfire_export": "{t:%Y%m%d%H%M%S}-{camera}-main.mp4",
    "motion": "{camera}/{daily_index:02}-{t:%Y%m%d%H%M%S}.mkv",
    "motion_flat": "CAM{number}_{daily_index:02}-{t:%Y%m%d%H%M%S}.mkv",
    "kerberos": "{epoch}_6-{random:06}_{camera}_200-200-400-400_{duration}_769.mp4",
    "nx_witness": "hi_quality/92-61-00-00-00-0{number}/{t:%Y/%m/%d/%H}/{epoch}543_{duration}000.mkv",
    "milestone_export": "{camera} - {t:%d.%m.%Y %H_%M_%S}.mkv",
    "qnap": "record_nvr/channel{number}/{t:%Y-%m-%d/%H/%Y-%m-%d %H-%M-%S}~{end:%H-%M-%S}.avi",
    "uniview": "D{number:02}_S{t:%Y%m%d%H%M%S}_E{end:%Y%m%d%H%M%S}.mp4",
    "xmeye": "idea0/{t:%Y-%m-%d}/{number:03}/{t:%H.%M.%S}-{end:%H.%M.%S}[{letter}][@{hash:.5}][0].h264",
    "annke": "192.168.1.64_{number:02}_{t:%Y%m%d%H%M%S}{random:03}_{trigger}.mp4",
    "brickcom": "{t:%Y%m%d-%H%M%S}-{end:%H%M%S}_192.168.1.11-CH{number}.avi",
    "homehawk": "{camera}/{t:%Y%m%d}/1{letter}{t:%H%M%S}.mp4",
    "havis": "{t:%b.%d.%Y}/{camera}_{t:%b.%d.%Y_%H.%M.%S}.avi",
    "zlmediakit": "record/live/{camera}/{t:%Y-%m-%d/%H-%M-%S}-{index}.mp4",
    "reolink_card": "{camera}/Mp4Record/{t:%Y-%m-%d}/RecM02_{t:%Y%m%d_%H%M%S}_{end:%H%M%S}_6D28808_{hash:.7}.mp4",
    "rust_nvr": "{camera}/{t:%Y-%m-%d/%Y%m%dT%H%M%S}.{random:03}Z.mp4",
    "subc": "DATA_{t:%Y%m%d}000000000/{t:%Y%m%d%H%M%S}{random:03}@{camera}.mp4",
    "agora": "{t:%Y%m%d}/{camera}_{t:%H%M%S}_{random:09}/{hash:.8}.mp4",
    "frigate_clips": "clips/{camera}-{epoch}.{random:06}-{base36}.mp4",
    "ffmpeg_nested": "{t:%Y/%m/%d}/{camera}-{t:%H%M%S}.mkv",
    "ffmpeg_units": "{camera}_{t:%Y-%m-%d_%Hh%Mm%Ss}.ts",
    "hive": "text_project=paris/camera={camera}/date={t:%Y-%m-%d}/hour={t:%H}/{t:%M-%S}.mp4",
    "hive_fields": "year={t:%Y}/month={t:%m}/day={t:%d}/camera={number}/{t:%H%M%S}.mp4",
    "hour_directories": "{camera}/{t:%Y%m%d}/{t:%H}/{t:%M%S}.mp4",
    "twelve_hour": "{camera}/{t:%Y-%m-%d %I-%M-%S%p}.mp4",
    "nvr_export": "Camera {number:02}_NVR_{t:%Y%m%d%H%M%S}_{end:%Y%m%d%H%M%S}_{index}.mp4",
    "flag_and_short_date": "{camera}/{t:%Y%m%d}/record000/A{t:%y%m%d_%H%M%S}_{end:%H%M%S}.264",
    "range_in_minutes": "exports/{camera}_{t:%Y_%m_%d_%H_%M}__{end:%Y_%m_%d_%H_%M}.mp4",
    "month_first": "{camera}/{t:%m-%d-%Y}/{t:%I_%M_%S %p}.mp4",
    "month_and_weekday_names": "{camera}/{t:%Y/%B/%d}/{t:%a_%H%M%S}.mkv",
    "epoch_directories": "{mac}/DCIM/{t:%Y/%m/%d}/{epoch}_{duration:04}/0000.mp4",
    "camera_below_year": "{t:%Y}/{camera}/{t:%m/%d/%H%M%S}.mp4",
}  # fmt: skip
CAMERA_NAMES = ("gate", "Back Yard", "dock_2", "left_pillar")
_TRIGGERS = ("motion", "person", "vehicle", "alarm")


class GeneratedRecording(NamedTuple):
    """A generated path, with the camera and times that it encodes."""

    path: str
    camera: str
    start_s: float
    modified_s: float


def generate_archive(
    template: str,
    *,
    cameras: tuple[str, ...] = CAMERA_NAMES,
    file_count: int = 60,
    is_continuous: bool = True,
    first_start: datetime = datetime(2026, 3, 1, 22, tzinfo=UTC),
    seed: int = 0,
) -> list[GeneratedRecording]:
    """Return `file_count` recordings of each camera, in order of start time."""
    rng = random.Random(seed)
    has_seconds = "%S" in template or "epoch" in template
    is_synchronized = is_continuous or "{direction}" in template
    starts = []
    for number, camera in enumerate(cameras, 1):
        start = first_start
        for _ in range(file_count):
            gap_s = 900 if is_synchronized else rng.randrange(70, 5000 if file_count > 1 else 600)
            start += timedelta(seconds=gap_s if has_seconds else gap_s // 60 * 60)
            starts.append((start, number, camera))
    daily_counts = Counter[tuple[str, int]]()
    recordings = []
    for index, (start, number, camera) in enumerate(sorted(starts), 1234):
        duration_s = 900 if is_continuous else rng.randrange(10, 60)
        end, digest = start + timedelta(seconds=duration_s), hashlib.md5(camera.encode())
        daily_counts[camera, start.toordinal()] += 1
        path = template.format(
            camera=camera,
            number=number,
            t=start,
            end=end,
            duration=duration_s,
            epoch=int(start.timestamp()),
            end_epoch=int(end.timestamp()),
            day_epoch=int(start.timestamp()) // 86400 * 86400,
            index=index,
            daily_index=daily_counts[camera, start.toordinal()],
            mac=digest.hexdigest()[:12].upper(),
            uuid=uuid.UUID(bytes=digest.digest()),
            hash=f"{rng.getrandbits(64):016X}",
            hash2=f"{rng.getrandbits(64):016X}",
            base36="".join(rng.choices("abcdefghijklmnopqrstuvwxyz0123456789", k=6)),
            random=rng.randrange(1000),
            trigger=rng.choice(_TRIGGERS),
            letter=random.Random(start.timestamp()).choice("MRA"),
            direction="FRIL"[(number - 1) % 4],
        )
        recordings.append(GeneratedRecording(path, camera, start.timestamp(), end.timestamp()))
    return recordings
