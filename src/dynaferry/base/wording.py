"""Counts, shares and sizes in words."""


def counted(count: int, noun: str = "item") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: int, whole: int) -> str:
    """Format a share as a percentage, which is 0% only for none and 100% only for all."""
    text = f"{part / max(1, whole):.0%}"
    if text == "0%" and part:
        return "<1%"
    return ">99%" if text == "100%" and part < whole else text


def size(count: float) -> str:
    """Format a number of bytes in DynamoDB's units, in which a KB is 1,024 bytes."""
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:,.{0 if unit == 'B' else 1}f}".removesuffix(".0") + f" {unit}"
        count /= 1024
    return f"{count:,.1f} TB"
