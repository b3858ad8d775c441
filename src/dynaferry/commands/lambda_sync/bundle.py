"""The function's zip file."""

import io
import json
import zipfile
from pathlib import Path

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Shape, non_defaults
from dynaferry.model.transforms import Script

_PACKAGE = Path(__file__).parents[2]
_MODULES = (
    "__init__.py",
    "aws_lambda.py",
    *(
        f"base/{name}.py"
        for name in ("__init__", "catalog", "errors", "forks", "isolation", "options")
    ),
    "model/*.py",
)
_TRANSFORM = "transform.py"
# Lambda takes 4 KB of variables, measured as JSON. The other variables get 512 bytes of that.
_MOST_SHAPE_BYTES = 4096 - 512


def bundle(shape: Shape) -> bytes:
    files = {
        f"dynaferry/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
        for pattern in _MODULES
        for path in sorted(_PACKAGE.glob(pattern))
    }
    if isinstance(shape.transform, Script):
        files[_TRANSFORM] = shape.transform.text
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            # The entries have no dates, so that equal code gives equal bytes.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def shape_setting(shape: Shape) -> str:
    """Return the value of the function's `SHAPE` variable."""
    if (
        shape.limit is not None
        or shape.infer
        or shape.mask
        or shape.empty != "omit"
        or not isinstance(shape.transform, Script | None)
    ):
        raise DynaferryError(
            "A Lambda function takes no --limit, --infer, --empty or --mask, and a transform only "
            "as FILE.py:FUNC."
        )
    given = non_defaults(shape)
    if isinstance(shape.transform, Script):
        given["transform"] = f"{_TRANSFORM}:{shape.transform.function}"
    setting = json.dumps(given, default=dict)
    if (size := len(json.dumps(setting))) > _MOST_SHAPE_BYTES:
        raise DynaferryError(
            f"The shape options take {size:,} bytes, and a Lambda function's 4 KB of environment "
            f"has room for {_MOST_SHAPE_BYTES:,}. Nothing was made. Move some of them into a "
            "--transform, whose code goes in the zip file."
        )
    return setting
