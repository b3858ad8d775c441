"""Java's names for charsets."""

import re

from dynaferry.base.errors import DynaferryError, quoted

# These are the charsets that Python knows by no similar name.
_CODECS = {
    "windows-31j": "cp932",
    "cswindows31j": "cp932",
    "eucjp-open": "euc_jp",
    "euc-jp-linux": "euc_jp",
    "sjis_0213": "shift_jisx0213",
    "mswin-936": "gbk",
    "ms950-hkscs": "big5hkscs",
    "unicodebig": "utf-16",
    "unicodelittle": "utf-16",
    "utf-16le-bom": "utf-16",
}


def codec_of(charset: str) -> str:
    name = charset.lower().removeprefix("x-")
    code_page = re.sub(r"^(?:windows|ms|ibm|cp)-?0*", "cp", name)
    for codec in (_CODECS.get(name, name), code_page):
        try:
            "a".encode(codec)
        except (LookupError, ValueError):
            continue
        return codec
    raise DynaferryError(
        f"The charset {quoted(charset)} is not supported. Save the files as UTF-8, and name that."
    )
