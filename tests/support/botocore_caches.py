"""Shares between botocore's sessions what each one would work out again.

A user's process makes a few sessions. The tests make thousands, and that was half of a small job.
"""

from functools import cache

from botocore.hooks import EventAliaser, HierarchicalEmitter

from dynaferry.aws import models
from dynaferry.aws.credentials import botocore_session

read_model = cache(models._FileLoader().load_file)


def share():
    """Read each file of a model once, and work out the alias of each event's name once."""
    models._FileLoader.load_file = staticmethod(read_model)
    EventAliaser._alias_event_name = staticmethod(
        EventAliaser(HierarchicalEmitter())._alias_event_name
    )


def fill():
    """Fill the caches, so that the forks of this process inherit them. No request is sent."""
    for service in ("dynamodb", "dynamodbstreams", "s3"):
        botocore_session(None).create_client(
            service,
            region_name="us-east-1",
            endpoint_url="http://127.0.0.1:9",
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
