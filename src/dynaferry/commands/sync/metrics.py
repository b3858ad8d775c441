"""A job's status as Prometheus metrics, on loopback."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from dynaferry.base.errors import DynaferryError

_COUNTERS = ("read", "written", "deleted", "skipped", "rejected")
_GAUGES = {
    "lag": "lag_seconds",
    "spool_records": "spool_records",
    "spool_bytes": "spool_bytes",
    "progress": "backfill_ratio",
    "dirty_keys": "dirty_keys",
    "differences": "differences",
}


def exposition(status: Mapping[str, Any]) -> str:
    metrics = [(f"records_{name}_total", "counter", "", status.get(name, 0)) for name in _COUNTERS]
    metrics += [
        (metric, "gauge", "", status[name])
        for name, metric in _GAUGES.items()
        if status.get(name) is not None
    ]
    metrics.append(("verified", "gauge", "", int(status.get("verified", False))))
    metrics.append(("phase", "gauge", f'{{phase="{status.get("phase", "").lower()}"}}', 1))
    return "".join(
        f"# TYPE dynaferry_{name} {kind}\ndynaferry_{name}{labels} {value}\n"
        for name, kind, labels, value in metrics
    )


@contextmanager
def serving_metrics(port: int, status: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        """Answers any GET with the metrics."""

        def do_GET(self) -> None:
            body = exposition(status()).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            return None

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except (OSError, OverflowError) as error:
        raise DynaferryError(
            f"Port {port} cannot serve metrics: {error}. Choose another --metrics-port."
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
