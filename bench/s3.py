"""Just enough of S3 for a job's state. It keeps the objects in memory."""

import hashlib
import json
import re
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlsplit


class S3:
    def __init__(self, stats):
        self._objects, self._stats = {}, stats

    def answer(self, method, target, headers, body):
        """Return the status, the extra headers and the body of the reply."""
        url = urlsplit(target)
        key, query = unquote(url.path)[1:].partition("/")[2], parse_qs(url.query)
        self._stats["S3 requests"] += 1
        if method == "POST":
            for name in re.findall(rb"<Key>(.*?)</Key>", body):
                self._objects.pop(name.decode(), None)
            return 200, {}, b"<DeleteResult/>"
        if not key:
            return 200, {}, self._listing(query["prefix"][0])
        stored, about = self._objects.get(key, (None, {}))
        if method == "GET":
            return _error(404, "NoSuchKey") if stored is None else (200, about, stored)
        wanted = headers.get(b"if-match", b"").decode()
        if (wanted and wanted != about.get("ETag")) or (b"if-none-match" in headers and about):
            return _error(412, "PreconditionFailed")
        etag = f'"{hashlib.md5(body).hexdigest()}"'
        self._objects[key] = body, {"ETag": etag, "Last-Modified": formatdate(usegmt=True)}
        self._stats["S3 bytes"] += len(body)
        # What a job reads after its last checkpoint is never uploaded.
        if "/heads/" in key and (job := json.loads(body).get("content")):
            self._stats["checkpointed"] = job["status"].get("read", 0)
        return 200, {"ETag": etag}, b""

    def _listing(self, prefix):
        entries = "".join(
            f"<Contents><Key>{key}</Key><ETag>{about['ETag']}</ETag>"
            f"<Size>{len(body)}</Size></Contents>"
            for key, (body, about) in sorted(self._objects.items())
            if key.startswith(prefix)
        )
        return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


def _error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()
