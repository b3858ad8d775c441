"""Iceberg tables as a source and as a sink, on PyIceberg."""

from dynaferry.base.extras import needs_extra

with needs_extra("iceberg", "An Iceberg table"):
    import pyarrow  # noqa: F401
    import pyiceberg  # noqa: F401
