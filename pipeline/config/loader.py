"""Parsing the settings file and `--set`, and rendering the template that `init` writes."""

import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_origin

import tomlkit
from pydantic import ValidationError
from pydantic_core import to_jsonable_python
from tomlkit.items import Array, Item

from pipeline.common.text_io import read_text
from pipeline.config.schema import PAPER_PRESETS, Settings, get_settings_class
from stages.core.settings import Section
from storage.errors import UsageError, format_suggestion
from storage.fs.paths import validate_no_credentials

_CAMERA_SETTING_KEYS = ("timezone", "rules.prompts", "zones.ignore")


def read_config(path: Path, stored_sections: Collection[str] = ()) -> dict[str, Any]:
    """Return the validated values of a settings file, with absolute paths, for the manifest.

    `stored_sections` names the sections in the manifest's settings. They were valid when they were
    stored, so one that is unknown now belongs to an uninstalled plugin, and is returned as is.
    """
    try:
        values = tomllib.loads(read_text(path, "settings file"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    _validate_no_nested_credentials(values)
    unknown_names = values.keys() - get_settings_class().model_fields.keys()
    orphaned = {name: values.pop(name) for name in sorted(unknown_names & {*stored_sections})}
    settings = _validate_settings(values, path.resolve().parent, str(path))
    return {**settings.model_dump(exclude_unset=True), **to_jsonable_python(orphaned)}


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> Settings:
    """Return the settings from `values` and `overrides`, which have the form section.key=VALUE.

    `values` comes from `read_config` or the manifest. Sections of uninstalled plugins are ignored.
    """
    section_names = get_settings_class().model_fields
    values = {name: value for name, value in values.items() if name in section_names}
    merged = _validate_settings(values, None, "the store's settings").model_dump(exclude_unset=True)
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        *sections, name = key.split(".")
        if not (equals and sections):
            hint = format_suggestion(key, _list_setting_keys()) if equals else ""
            raise UsageError(f"--set {override}: write it as section.key=VALUE.{hint}")
        table = merged
        for section in sections:
            if not isinstance(table.get(section), dict):
                table[section] = {}
            table = table[section]
        table[name] = _parse_value(key, text)
    for owner, preset in PAPER_PRESETS.items():
        if merged.get(owner, {}).get("preset") == "paper":
            merged |= {name: values | merged.get(name, {}) for name, values in preset.items()}
    return _validate_settings(merged, Path.cwd(), "--set")


def format_overrides(values: Mapping[str, Any]) -> list[str]:
    """Return `values` in the form section.key=VALUE, which `apply_overrides` reads."""
    overrides = []
    for key, value in values.items():
        table = tomlkit.inline_table()
        try:
            table["value"] = to_jsonable_python(value, fallback=lambda array: array.tolist())
        except (AttributeError, ValueError) as error:
            raise UsageError(f"overrides: {value!r} is not a valid value of {key}") from error
        overrides.append(f"{key}={cast(Item, table.item('value')).as_string()}")
    return overrides


def render_settings_template() -> str:
    """Return a settings file in which every default is commented out and described."""
    lines = ["# nightsift settings. Each value shown is the default: remove its # to change it."]
    for name, section in _iter_sections():
        lines += ["", f"[{name}]"]
        for key, field in section.model_fields.items():
            default = field.get_default(call_default_factory=True)
            value = tomlkit.inline_table() if default == {} else tomlkit.item(default)
            if isinstance(value, Array) and len(value.as_string()) > 70:
                value.multiline(True)
            lines += [f"## {line}" for line in (field.description or "").splitlines()]
            lines += [f"# {line}" for line in f"{key} = {value.as_string()}".splitlines()]
    lines += [
        "",
        "## Overrides for one camera.",
        "# [cameras.gate]",
        '# timezone = "Asia/Tokyo"',
        '# rules.prompts = ["person"]',
        "# zones.ignore = [[0, 0, 0.4, 0.08]]",
    ]
    return "\n".join(lines) + "\n"


def _validate_no_nested_credentials(value: Any) -> None:
    if isinstance(value, str):
        validate_no_credentials(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _validate_no_nested_credentials(item)


def _parse_value(key: str, text: str) -> Any:
    is_list = key.endswith(tuple(_list_keys_of_type(tuple)))  # also under cameras.NAME
    if key in _list_keys_of_type(str) and not text.startswith(("'", '"')):
        return text  # a camera may be called 1.10
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    # The shell strips the quotes from ["a", "b"] unless the whole argument is quoted.
    if is_list and text.startswith("[") and text.endswith("]") and not ('"' in text or "'" in text):
        return [item.strip() for item in text[1:-1].split(",")]
    if is_list and set(text) & set(',[]"'):
        example = "[0, 0, 0.5, 0.1]" if key.endswith("zones.ignore") else '["one", "two"]'
        raise UsageError(f"--set {key}={text}: write a list as '{key}={example}'")
    return text


def _validate_settings(values: dict[str, Any], base: Path | None, origin: str) -> Settings:
    try:
        return get_settings_class().model_validate(values, context=base and {"base": base})
    except ValidationError as error:
        raise UsageError(f"{origin}: {_format_validation_error(error.errors()[0])}") from error


def _format_validation_error(details: Any) -> str:
    location, value = [str(part) for part in details["loc"]], details["input"]
    if details["type"] != "extra_forbidden":
        return f"{'.'.join(location)} = {value!r}: {details['msg'].removeprefix('Value error, ')}"
    if isinstance(value, dict) and value:
        location.append(next(iter(value)))
    key, valid_keys = ".".join(location), _list_setting_keys()
    if location[0] == "cameras":
        valid_keys = [f"cameras.{location[1]}.{name}" for name in _CAMERA_SETTING_KEYS]
    same_name_keys = [other for other in valid_keys if other.endswith("." + location[-1])]
    return f"unknown setting '{key}'.{format_suggestion(key, same_name_keys or valid_keys)}"


def _iter_sections() -> Iterator[tuple[str, type[Section]]]:
    for name, field in get_settings_class().model_fields.items():
        if isinstance(field.default, Section):
            yield name, type(field.default)


def _list_setting_keys() -> list[str]:
    return [f"{name}.{key}" for name, section in _iter_sections() for key in section.model_fields]


def _list_keys_of_type(kind: type) -> list[str]:
    return [
        f"{name}.{key}"
        for name, section in _iter_sections()
        for key, field in section.model_fields.items()
        if kind in (field.annotation, get_origin(field.annotation))
    ]
