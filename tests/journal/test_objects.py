"""Which of S3's errors are waited out. A stand-in on loopback gives them, since a real store cannot be made to."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from services import ON_SERVICES

from longstride.errors import StrideError
from longstride.journal.objects import Objects

pytestmark = ON_SERVICES  # whose process has loaded botocore already


@pytest.fixture
def store():
    """With the errors that its next requests get."""
    errors = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, code = errors.pop(0) if errors else (200, "")
            body = f"<Error><Code>{code}</Code><Message>It is {code}.</Message></Error>".encode() if code else b"blob"
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_DELETE = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"s3://key:secret@bucket/top?region=us-east-1&endpoint_url=http://127.0.0.1:{server.server_port}"
        yield Objects(url, {}, 30), errors
        server.shutdown()


def test_what_may_pass_is_sent_again_and_a_refusal_is_told_at_once(store):
    objects, errors = store
    for error in ((500, "InternalError"), (503, "SlowDown"), (400, "RequestTimeout"), (409, "OperationAborted")):
        errors.append(error)
        assert objects.read("a") == b"blob" and not errors
    errors.append((404, "NoSuchKey"))
    assert objects.read("a") is None
    for error in ((400, "InvalidToken"), (403, "AccessDenied"), (404, "NoSuchBucket"), (501, "NotImplemented")):
        for action in (objects.read, objects.remove):
            errors.append(error)
            with pytest.raises(StrideError, match=f"It is {error[1]}. Check the bucket"):
                action("a")
