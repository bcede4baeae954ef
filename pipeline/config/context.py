"""What a command is given, and the settings that this resolves to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.config.loader import apply_overrides, read_config
from pipeline.config.schema import Settings
from pipeline.config.selection import Selection, Selector
from storage.fs.paths import validate_no_credentials
from storage.store.layout import Store


@dataclass(frozen=True)
class CommandOptions:
    """The options that every command takes, as typed."""

    store: str
    config: str | None = None
    overrides: Sequence[str] = ()
    selection: Selection = field(default_factory=Selection)

    def __post_init__(self) -> None:
        for text in (self.store, self.config or "", *self.overrides):
            validate_no_credentials(text)


@dataclass(frozen=True)
class RunContext:
    """A store, with the settings and selection of one command."""

    store: Store
    settings: Settings
    selection: Selection = field(default_factory=Selection)
    config_path: str | None = None
    file_settings: dict[str, Any] = field(default_factory=dict)  # without the overrides
    options: CommandOptions | None = None  # what it was resolved from, with `stored_settings`
    stored_settings: tuple[str | None, dict[str, Any]] | None = None

    @cached_property
    def selector(self) -> Selector:
        """The selection, with its dates read in the archive's time zone."""
        return Selector(self.selection, self.settings.archive.timezone)

    def refresh_settings(self) -> "RunContext":
        """Return this context, or a new one if another command has since stored other settings.

        Call it after taking the store's lock, which may have been held by such a command.
        """
        manifest = self.store.read_manifest()
        is_current = self.stored_settings == (manifest.config, manifest.settings)
        return (
            _create_context(self.store, self.options) if self.options and not is_current else self
        )

    def select_all(self) -> "RunContext":
        """Return this context without its selection."""
        return replace(self, selection=Selection())


def resolve_context(options: CommandOptions, *, must_exist: bool = True) -> RunContext:
    """Open the store and resolve the settings. Raise UsageError if an option is invalid.

    Without `options.config`, the remembered file is read. If that is gone, its last values hold.
    """
    return _create_context(Store.open(options.store, must_exist=must_exist), options)


def _create_context(store: Store, options: CommandOptions) -> RunContext:
    manifest = store.read_manifest()
    path = str(Path(options.config).absolute()) if options.config else manifest.config
    if path and (options.config or Path(path).is_file()):
        file_settings = read_config(Path(options.config or path), manifest.settings)
    else:
        file_settings = manifest.settings
    settings = apply_overrides(file_settings, options.overrides)
    stored = manifest.config, manifest.settings
    context = RunContext(store, settings, options.selection, path, file_settings, options, stored)
    assert context.selector  # raises for an invalid date
    return context
