"""A real `stride serve` in a scratch project, and a client of its API."""

import json
import signal
from urllib.parse import urlsplit

import httpx2


class Served:
    def __init__(self, project, *flags, port=0):
        self.project, self.process = project, project.start("serve", "--port", port, *flags)
        self.address = self.process.stdout.readline().decode().strip()
        assert self.address, self.process.stderr.read().decode()
        self.origin, _, self.token = self.address.partition("/?token=")
        self.port = urlsplit(self.address).port
        self.http = httpx2.Client(base_url=self.origin, trust_env=False, timeout=120, verify=False)

    def send(self, method, path, *, token=None, key=None, headers=None, **more):
        given = {"Authorization": f"Bearer {token or self.token}"} | ({"Idempotency-Key": key} if key else {})
        return self.http.request(method, f"/api/v1{path}", headers=given | (headers or {}), **more)

    def get(self, path, **query):
        response = self.send("GET", path, params=query)
        assert response.status_code == 200, self.stop().err if response.status_code == 500 else response.text
        return response.json()

    def post(self, path, *, key=None, **body):
        response = self.send("POST", path, key=key, json=body)
        assert response.is_success, response.text
        return response.json()

    def start(self, **body):
        return self.post("/work", workspace=str(self.project.root), **body)["id"]

    def settled(self, id):
        return self.get(f"/work/{id}", wait=100)

    def events(self, id, last=None):
        """Each with its id, up to the first that tells the state."""
        headers = {"Authorization": f"Bearer {self.token}"} | ({"Last-Event-ID": last} if last else {})
        found, last = [], None
        with self.http.stream("GET", f"/api/v1/work/{id}/events", headers=headers) as stream:
            for name, _, value in (line.partition(": ") for line in stream.iter_lines()):
                last = value if name == "id" else last
                found += [(last, json.loads(value))] if name == "data" else []
                if found and found[-1][1]["type"] == "state":
                    return found
        raise AssertionError("the stream ended")

    def stop(self, how=signal.SIGTERM):
        self.http.close()
        self.process.send_signal(how)
        return self.project.finish(self.process)
