"""Format names and quantities for the terminal and for HTML pages."""


def escape_unprintable(text: object) -> str:
    """Return `text` with control characters escaped, as file names may contain them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, in the plural unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """Return `seconds` in seconds, minutes or hours, depending on its magnitude."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
