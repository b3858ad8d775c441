"""The bucket from which CloudFormation takes the function's bundle."""

import hashlib

from dynaferry.aws.errors import AwsError
from dynaferry.aws.session import Session
from dynaferry.commands.lambda_sync.service import Service

_NO_PUBLIC_ACCESS = {
    "BlockPublicAcls": True,
    "IgnorePublicAcls": True,
    "BlockPublicPolicy": True,
    "RestrictPublicBuckets": True,
}


class CodeBucket:
    """One deployment's private bucket."""

    def __init__(self, session: Session, region: str, digest: str) -> None:
        account = Service(session, "sts", "your account").call("get_caller_identity")["Account"]
        self.name = f"dynaferry-{account}-{digest}"
        self._region = region
        self._s3 = Service(session, "s3", f"the bucket {self.name}")
        # Bucket names are global, and code must never run from a bucket that someone else owns.
        self._ours = {"Bucket": self.name, "ExpectedBucketOwner": account}

    def upload(self, bundle: bytes) -> str:
        """Upload the bundle and return its key.

        Earlier bundles stay, because a failed update goes back to one.
        """
        self._create()
        self._block_public_access()
        # CloudFormation updates a function's code only when the key changes.
        key = f"{hashlib.sha256(bundle).hexdigest()}.zip"
        self._s3.call("put_object", **self._ours, Key=key, Body=bundle)
        return key

    def delete(self) -> bool:
        """Empty and delete the bucket, and return whether it existed."""
        while True:
            listing = self._s3.call_if_exists("list_objects_v2", **self._ours)
            if listing is None:
                return False
            for entry in listing.get("Contents", []):
                self._s3.call("delete_object", **self._ours, Key=entry["Key"])
            if not listing["IsTruncated"]:
                break
        self._s3.call("delete_bucket", **self._ours)
        return True

    def _create(self) -> None:
        location = {}
        # S3 refuses its default region as a location.
        if self._region != "us-east-1":
            location["CreateBucketConfiguration"] = {"LocationConstraint": self._region}
        try:
            self._s3.call("create_bucket", Bucket=self.name, **location)
        except AwsError as error:
            if error.code != "BucketAlreadyOwnedByYou":
                raise

    def _block_public_access(self) -> None:
        try:
            self._s3.call(
                "put_public_access_block",
                **self._ours,
                PublicAccessBlockConfiguration=_NO_PUBLIC_ACCESS,
            )
        except AwsError as error:
            # Many organisations deny this call, so that nobody can lift S3's own default block.
            if not error.denied:
                raise
