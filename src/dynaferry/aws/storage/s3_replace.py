"""Writing an object on S3 only while it is as it was last seen."""

import shutil
from typing import BinaryIO

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.s3_client import S3Client
from dynaferry.aws.storage.s3_upload import Upload


class _ConditionalUpload(Upload):
    def __init__(self, client: S3Client, url: str, version: str | None) -> None:
        super().__init__(client, url)
        self._condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}

    def _publish(self, **condition: str) -> None:
        super()._publish(**self._condition)


def write_if_unchanged(client: S3Client, url: str, content: BinaryIO, version: str | None) -> bool:
    """Write the object if it has this version, or for `None` if it is missing.

    Return whether it was written, which is known even after a lost reply.
    """
    upload = _ConditionalUpload(client, url, version)
    try:
        content.seek(0)
        shutil.copyfileobj(content, upload)
        upload.complete(replace=True)
    except BaseException as error:
        upload.abort()
        if isinstance(error, AwsError) and error.code in ("PreconditionFailed", "NoSuchKey"):
            return False
        raise
    return True
