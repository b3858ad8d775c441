"""A proxy in front of an emulator, which adds the faults that the real service has and emulators
lack. A request that the real service would refuse as malformed fails the test.
"""

import http.client
import json
import re
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.validation import InvalidRequestError, validate

# A rule returns a Reply, DROP to break the connection, or None to let the next rule or the server
# answer.
DROP = object()
WAIT_SECONDS = 90


@dataclass
class Reply:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)

    @property
    def json(self):
        return json.loads(self.body)


def reply(document, status=200):
    body = json.dumps(document).encode()
    return Reply(
        body,
        status,
        {"Content-Type": "application/x-amz-json-1.0", "x-amz-crc32": str(zlib.crc32(body))},
    )


def error(code, message="", status=400, **more):
    return reply(
        {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": message, **more}, status
    )


def throttled(reason="TableWriteProvisionedThroughputExceeded", resource="table/t"):
    reasons = [{"reason": reason, "resource": resource}]
    return error("ProvisionedThroughputExceededException", ThrottlingReasons=reasons)


class Upstream:
    """The emulator. Connections to it are reused, because opening one costs as much as a call."""

    # This is well below the time after which the emulators close an idle connection.
    _IDLE_SECONDS = 1

    def __init__(self, url):
        self._address = url.removeprefix("http://")
        self._idle, self._lock = [], threading.Lock()

    def send(self, method, path, body, headers):
        connection = self._connection()
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            answer = Reply(response.read(), response.status, dict(response.getheaders()))
        except BaseException:
            connection.close()
            raise
        with self._lock:
            self._idle.append((time.monotonic(), connection))
        return answer

    def close(self):
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()

    def _connection(self):
        with self._lock:
            while self._idle:
                since, connection = self._idle.pop()
                if time.monotonic() - since < self._IDLE_SECONDS:
                    return connection
                connection.close()
        return http.client.HTTPConnection(self._address, timeout=WAIT_SECONDS)


@dataclass
class Call:
    upstream: Upstream
    method: str
    path: str
    headers: dict
    body: bytes
    # The DynamoDB operation, or the HTTP method for S3 and the like.
    operation: str
    # Among the calls of this operation, from 1.
    number: int

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def access_key(self):
        return re.search(r"Credential=([^/]+)", self.headers["authorization"])[1]

    @property
    def entries(self):
        (entries,) = self.json["RequestItems"].values()
        return entries

    @property
    def items(self):
        return [entry["PutRequest"]["Item"] for entry in self.entries if "PutRequest" in entry]

    def forward(self, document=None):
        body = self.body if document is None else json.dumps(document).encode()
        headers = {name: value for name, value in self.headers.items() if name != "expect"}
        headers["content-length"] = str(len(body))
        return self.upstream.send(self.method, self.path, body, headers)

    def leave_unprocessed(self, chosen):
        """Apply a batch write but for the chosen entries."""
        ((table, entries),) = self.json["RequestItems"].items()
        if rest := [entry for entry in entries if not chosen(entry)]:
            self.forward({"RequestItems": {table: rest}})
        left = [entry for entry in entries if chosen(entry)]
        return reply({"UnprocessedItems": {table: left} if left else {}})


class Gate:
    """Holds the calls that reach it until it is opened, which is how a test forces a race."""

    def __init__(self, when):
        self._when = when
        self._reached, self._opened = threading.Event(), threading.Event()
        self._drop = False

    def __call__(self, call):
        if self._opened.is_set() or not self._when(call):
            return None
        self._reached.set()
        self._opened.wait(WAIT_SECONDS)
        return DROP if self._drop else None

    def wait(self):
        assert self._reached.wait(WAIT_SECONDS), "no call reached the gate"

    def open(self, drop=False):
        self._drop = drop
        self._opened.set()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def handle_error(self, request, client_address):
        """Clients are killed on purpose, which breaks their connections."""


class Proxy:
    def __init__(self, upstream):
        self.calls, self.failures = [], []
        self._rules, self._numbers, self._lock = [], Counter(), threading.Lock()
        self._allowed = []
        self._upstream = Upstream(upstream)
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_call(self):
                proxy._serve(self)

            do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = handle_call

            def log_message(self, *arguments):
                pass

        self.server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def on(self, operation, rule):
        """`operation` may be `*`."""
        self._rules.append((operation, rule))
        return rule

    def gate(self, operation, when=lambda call: True):
        return self.on(operation, Gate(when))

    def allow_invalid(self, phrase):
        """For a request that is bad on purpose. `phrase` is part of what is said of its fault."""
        self._allowed.append(phrase)

    def expire_by(self, table, name):
        """Report a TTL, with none of the emulator's own deleting of expired items."""
        described = {"TimeToLiveStatus": "ENABLED", "AttributeName": name}
        answer = reply({"TimeToLiveDescription": described})
        self.on(
            "DescribeTimeToLive", lambda call: answer if table.name.encode() in call.body else None
        )

    def describe_with(self, table, **fields):
        """Add fields that emulators lack to the table's description."""

        def with_fields(call):
            if call.json["TableName"] == table.name:
                return reply({"Table": call.forward().json["Table"] | fields})

        self.on("DescribeTable", with_fields)

    def heal(self):
        rules, self._rules = self._rules, []
        for _, rule in rules:
            if isinstance(rule, Gate):
                rule.open(drop=True)

    def made(self, operation):
        return [call for call in self.calls if call.operation == operation]

    def close(self):
        self.heal()
        self.server.shutdown()
        self.server.server_close()
        self._upstream.close()
        assert not self.failures, f"{len(self.failures)} calls failed, first: {self.failures[0]!r}"

    def _validate(self, call):
        """The call goes on all the same, so that its test ends without waiting for a timeout."""
        try:
            validate(call)
        except InvalidRequestError as fault:
            if not any(phrase in str(fault) for phrase in self._allowed):
                self.failures.append(fault)

    def _serve(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = request.rfile.read(length := int(headers.get("content-length", 0)))
        if len(body) < length:
            return
        # As botocore sends to S3 over TLS.
        if headers.pop("transfer-encoding", None) == "chunked":
            while size := int(request.rfile.readline(), 16):
                body += request.rfile.read(size + 2)[:size]
            request.rfile.readline()
        operation = headers.get("x-amz-target", request.command).rpartition(".")[2]
        with self._lock:
            self._numbers[operation] += 1
            call = Call(
                self._upstream,
                request.command,
                request.path,
                headers,
                body,
                operation,
                self._numbers[operation],
            )
            self.calls.append(call)
        try:
            self._validate(call)
            answers = (rule(call) for name, rule in list(self._rules) if name in (operation, "*"))
            answer = (
                next((answer for answer in answers if answer is not None), None) or call.forward()
            )
        except Exception as failure:
            self.failures.append(failure)
            answer = error("TestRuleFailed", repr(failure))
        if answer is DROP:
            request.close_connection = True
            return
        request.send_response_only(answer.status)
        for name, value in answer.headers.items():
            if (
                name.lower() not in ("transfer-encoding", "connection", "content-length")
                or call.method == "HEAD"
            ):
                request.send_header(name, value)
        if call.method != "HEAD":
            request.send_header("Content-Length", len(answer.body))
        request.end_headers()
        request.wfile.write(answer.body)
