"""The base of every settings class."""

from typing import Any, ClassVar, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """One [section] of the settings file. A field's docstring becomes its comment there."""

    # Settings that are part of a cache key only when they differ from their default, so that
    # adding one invalidates no cache file.
    keyed_if_changed: ClassVar[tuple[str, ...]] = ()

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        # 5 and 5.0 must give the same key, whether set explicitly or by default.
        validate_default=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _wrap_string_in_list(cls, value: Any, info: ValidationInfo) -> Any:
        is_list = get_origin(cls.model_fields[info.field_name or ""].annotation) is tuple
        return [value] if is_list and isinstance(value, str) else value
