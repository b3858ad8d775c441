"""What the client needs to know of credentials, without loading botocore."""

from typing import Any

# These are botocore's frozen credentials: the access key, the secret, the token and the account.
Keys = Any

# botocore renews temporary keys at least ten minutes early, so asking this often is enough.
CHECK_SECONDS = 30.0
