"""Rebuild the golden stores, each with the code of the commit that defines its format.

    python tests/golden/make_stores.py FORMAT...

It needs the git history. A committed store stands for the stores that users have, so add a commit
to COMMIT_BY_FORMAT for a new format, and leave the existing files unchanged.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT_BY_FORMAT = {1: "3af8d72", 2: "3601539"}
GOLDEN_DIRECTORY = Path(__file__).resolve().parent
# Manifests hold absolute paths, so this one is the same on every machine.
BUILD_DIRECTORY = Path("/tmp/nightsift-golden")


def export_commit(commit, output_directory):
    command = ["git", "archive", commit]
    exported = subprocess.check_output(command, cwd=GOLDEN_DIRECTORY.parents[1])
    with tarfile.open(fileobj=io.BytesIO(exported)) as source_archive:
        source_archive.extractall(output_directory, filter="data")


def clear_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def make_store(format_version):
    source_directory = BUILD_DIRECTORY / "source"
    export_commit(COMMIT_BY_FORMAT[format_version], source_directory)
    python_path = os.pathsep.join(map(str, [source_directory, source_directory / "tests/support"]))
    subprocess.run(
        [sys.executable, GOLDEN_DIRECTORY / "write_store.py", BUILD_DIRECTORY],
        env=os.environ | {"PYTHONPATH": python_path},
        check=True,
    )
    with tarfile.open(GOLDEN_DIRECTORY / f"format-{format_version}.tar.xz", "w:xz") as bundle:
        for name in ("models", "store", "expected.json"):
            bundle.add(BUILD_DIRECTORY / name, name, filter=clear_owner)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", type=int, nargs="+", choices=COMMIT_BY_FORMAT)
    for format_version in parser.parse_args().formats:
        BUILD_DIRECTORY.mkdir()
        try:
            make_store(format_version)
        finally:
            shutil.rmtree(BUILD_DIRECTORY)


if __name__ == "__main__":
    main()
