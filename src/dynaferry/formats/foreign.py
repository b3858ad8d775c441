"""Recognising and refusing unsupported formats, most of which would otherwise pass for CSV."""

import codecs
import re
import zipfile
from pathlib import PurePosixPath
from typing import BinaryIO

from dynaferry.aws.storage.compression import split_compression
from dynaferry.base.errors import DynaferryError

_CONVERT = "Convert it to CSV, JSON or Parquet."
_UNPACK = "Unpack it, and give what it holds."
_SAVE = "Save it as an ordinary .xlsx workbook, or as CSV."

_BINARY = {
    rb"\xd0\xcf\x11\xe0": (
        "an old Excel file (.xls), or a workbook with a password",
        "Save it as .xlsx with no password, or as CSV.",
    ),
    rb"%PDF-[0-9]": ("a PDF document", _CONVERT),
    rb"Obj\x01": ("an Avro file", _CONVERT),
    rb"ORC[\x00-\x08\x0b\x0c\x0e-\x1e]|ORC\n[\x00-\x08]": ("an ORC file", _CONVERT),
    rb"ARROW1\x00": ("an Arrow (Feather) file", _CONVERT),
    rb"\xe0\x01\x00\xea": ("binary Ion", "Convert it to Ion text."),
    rb"SQLite format 3\x00": (
        "a SQLite file",
        "Give it as a database: sqlite:///PATH --table NAME.",
    ),
    rb"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK),
    rb"(?s).{257}ustar(?:\x00|  \x00)": ("a tar archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _UNPACK),
    rb"\xff\x06\x00\x00sNaPpY": ("compressed with Snappy", _UNPACK),
}
# A header such as <TICKER>,<DATE> is not markup.
_TEXT = {
    rb"(?i)(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html[\s>]|table[ >][^\n,;]*\s*<t)": "HTML",
    rb"<\?xml\s|<!--|<!DOCTYPE\s|<[\w:.-]+(?: [^<>]*)?>(?:\r?\n\s*)?<[\w!]": "XML",
    rb"%YAML |---\r?\n(?:- |[\w-]+:\s)|- [\w-]+: [^\n]*\n(?:  [\w-]+:|- [\w-]+:)\s": "YAML",
}
_TEXT_ENDINGS = {
    ".htm": "HTML",
    ".html": "HTML",
    ".xml": "XML",
    ".yaml": "YAML",
    ".yml": "YAML",
    ".sql": "SQL",
}


def refuse_binary(name: str, start: bytes) -> None:
    for pattern, (what, advice) in _BINARY.items():
        if re.match(pattern, start):
            raise _not_read(name, what, advice)


def refuse_text(name: str, start: bytes, taken_for_csv: bool) -> None:
    """Refuse a file that looks like HTML, XML, YAML or SQL. Call this if no format was given."""
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    what = next((what for pattern, what in _TEXT.items() if re.match(pattern, start)), None)
    if taken_for_csv and not what:
        what = _TEXT_ENDINGS.get(PurePosixPath(split_compression(name)[0]).suffix.lower())
    if what:
        fetch = "If it is a download that failed, fetch it again. " if what == "HTML" else ""
        raise DynaferryError(
            f"{name} looks like {what}, which dynaferry does not read. {_CONVERT} {fetch}"
            "If it really is CSV, give --from-format csv."
        )


def refuse_other_zip(name: str, stream: BinaryIO) -> None:
    """Refuse a zip archive that is not an .xlsx workbook. The xlsx reader reports a damaged one."""
    try:
        with zipfile.ZipFile(stream) as archive:
            parts = set(archive.namelist())
            if "xl/workbook.bin" in parts:
                raise _not_read(name, "a binary Excel workbook (.xlsb)", _SAVE)
            if {"mimetype", "content.xml"} <= parts:
                raise _not_read(name, "an OpenDocument file (.ods)", _SAVE)
            if "[Content_Types].xml" not in parts and not any(p.startswith("xl/") for p in parts):
                raise _not_read(name, "a zip archive", _UNPACK)
            with archive.open("xl/workbook.xml") as workbook:
                if b"purl.oclc.org/ooxml/spreadsheetml" in workbook.read(4096):
                    raise _not_read(name, "a Strict Open XML workbook", _SAVE)
    except (zipfile.BadZipFile, KeyError):
        return


def _not_read(name: str, what: str, advice: str) -> DynaferryError:
    return DynaferryError(f"{name} is {what}, which dynaferry does not read. {advice}")
