"""The adapter between the golden store tests and nightsift. Only it imports nightsift's modules."""

import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from flows.cli.main import app
from pipeline.api import Project

_GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"
_BUILD_DIRECTORY = "/tmp/nightsift-golden"


class GoldenStore:
    """A copy of the golden store of `format_version`, with its models and without its archive."""

    def __init__(self, format_version, output_directory):
        self.format_version = format_version
        with tarfile.open(_GOLDEN_DIRECTORY / f"format-{format_version}.tar.xz") as bundle:
            bundle.extractall(output_directory, filter="data")
        self.path = output_directory / "store"
        self.expected = json.loads((output_directory / "expected.json").read_text())
        manifest = self.path / "nightsift-store.json"
        manifest.write_text(manifest.read_text().replace(_BUILD_DIRECTORY, str(output_directory)))

    def run_command(self, *arguments):
        """Return the JSON output of a command, which must exit with status 0."""
        arguments = [*map(str, arguments), "--store", str(self.path), "--json"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def rescore(self, *overrides):
        """Run `rescore` in this process, and return its summary."""
        return Project(self.path, overrides=overrides).rescore().model_dump()

    def read_table(self, name):
        """Return the rows of all shards of the table `name`."""
        shards = [
            pq.read_table(path) for path in sorted(self.path.glob(f"tables/{name}/*.parquet"))
        ]
        return pa.concat_tables(shards, promote_options="default").to_pylist()
