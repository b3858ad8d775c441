"""Serves a job's status as Prometheus metrics."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import COUNT_NAMES
from dynaferry.spec.job import JobSpec

_GAUGES = {
    "progress": "progress_ratio",
    "lag": "lag_seconds",
    "spool_records": "spool_records",
    "spool_bytes": "spool_bytes",
    "dirty_keys": "dirty_keys",
    "differences": "differences",
    "late_changes": "late_changes",
    "gaps": "gaps",
}
_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def exposition(status: Mapping[str, Any], is_sync: bool) -> str:
    """Return the status in Prometheus's text format."""
    gauges = {metric: status.get(name) for name, metric in _GAUGES.items()}
    if "restorable" in status:
        # The age is worked out here, so that it keeps growing if the job hangs.
        age = round(time.time() - status["restorable"], 1) if status["restorable"] else "+Inf"
        gauges["restorable_age_seconds"] = age
    elif is_sync:
        gauges["backfill_ratio"] = status.get("progress")
        gauges["verified"] = int(status.get("verified", False))
    phase = status.get("phase", "").lower().translate(_LABEL_ESCAPES)
    metrics = [
        *((f"records_{name}_total", "counter", "", status.get(name, 0)) for name in COUNT_NAMES),
        *((name, "gauge", "", value) for name, value in gauges.items() if value is not None),
        ("phase", "gauge", f'{{phase="{phase}"}}', 1),
    ]
    return "".join(
        f"# TYPE dynaferry_{name} {kind}\ndynaferry_{name}{labels} {value}\n"
        for name, kind, labels, value in metrics
    )


@contextmanager
def serving_metrics(spec: JobSpec, status: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    """Serve the metrics at the job's `--metrics-host` and `--metrics-port` during the block."""
    host, port = spec.job.metrics_host, spec.job.metrics_port or 0

    class Handler(BaseHTTPRequestHandler):
        """Answers any GET with the metrics."""

        # A client that sends nothing would otherwise keep its thread for as long as the job runs.
        timeout = 10

        def do_GET(self) -> None:
            body = exposition(status(), spec.command == "sync").encode(errors="replace")
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            return None

    class Server(ThreadingTCPServer):
        """Serves each request on a thread that does not delay the end of the job."""

        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: Any, client_address: Any) -> None:
            """Keep a client's broken connection out of the job's log."""

    try:
        server = Server((host, port), Handler)
    except (OSError, OverflowError, TypeError) as error:
        raise DynaferryError(
            f"Port {port} cannot serve metrics on {host}: {error}. Choose another --metrics-port "
            "or --metrics-host.",
            code="usage",
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
