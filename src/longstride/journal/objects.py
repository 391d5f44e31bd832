"""A store of objects that many machines reach, through fsspec."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from longstride.errors import MissingExtra, StrideError, UsageError
from longstride.home import Home, folder_in
from longstride.journal.addresses import Address
from longstride.journal.outages import Away, Busy, Patience

T = TypeVar("T")
_EXAMPLE = "STRIDE_BLOBS must be like s3://BUCKET/PREFIX or file:///FOLDER."
_REFUSALS = ("NoCredentialsError", "PartialCredentialsError", "ParamValidationError", "ProfileNotFound")
_PASSING = ("RequestTimeout", "IncompleteBody", "XAmzContentSHA256Mismatch", "BadDigest")
"""S3 gives these a 400, though they tell of a bad connection."""
_stores: dict[object, "Objects"] = {}


def objects_of(home: Home) -> "Objects":
    """One a process, which keeps its connections and knows of an outage."""
    if (key := (os.getpid(), home.blobs_url, *sorted(home.aws.items()))) not in _stores:
        _stores[key] = Objects(home.blobs_url, home.aws, home.patience)
    return _stores[key]


class Objects:
    def __init__(self, url: str, aws: Mapping[str, str], patience: float) -> None:
        self._folder = folder_in(url)
        self._address = address = Address("file://" if self._folder else url, _EXAMPLE)
        if address.scheme in ("memory", "http", "https") or not (self._folder or address.place.strip("/")):
            raise UsageError(_EXAMPLE)
        if address.scheme == "file" and not self._folder:
            raise UsageError(f"{_EXAMPLE} The folder's path starts with a third slash.")
        self._options: dict[str, Any] = _for_s3(address, aws) if address.scheme == "s3" else address.options
        self._secrets = [self._options.get(name) or "" for name in ("secret", "token")]
        self._url = f"file://{self._folder}" if self._folder else str(address)
        endpoint = self._options.get("endpoint_url")
        self.address = self._url + (f" at {Address(endpoint, 'The S3 endpoint must be a URL.')}" if endpoint else "")
        self._service = f"the object store {self.address} (STRIDE_BLOBS)"
        self._patience, self._turn = Patience(self._service, patience), threading.Lock()
        self._files: Any = None
        self._top, self._reached = "", False

    def reach(self) -> None:
        """It writes, since only that shows that the bucket is there and ours."""
        if not self._reached:
            self.write("reached", b"")
            self._reached = True

    def try_out(self) -> None:
        self.write(key := f"trial-{os.urandom(8).hex()}", b"trial")
        found = self.read(key)
        self.remove(key)
        if found != b"trial":
            raise StrideError(f"Cannot use {self._service}: it does not give back what was just written. Use another.")

    def read(self, key: str) -> bytes | None:
        def read() -> bytes | None:
            try:
                return bytes(self._files.cat_file(f"{self._top}/{key}"))
            except FileNotFoundError as error:
                self._only_the_object_is_gone(error)
                return None

        return self._call(read)

    def write(self, key: str, content: bytes) -> None:
        self._call(lambda: self._write(f"{self._top}/{key}", content))

    def remove(self, key: str) -> None:
        def remove() -> None:
            try:
                self._files.rm_file(f"{self._top}/{key}")
            except FileNotFoundError as error:
                self._only_the_object_is_gone(error)

        self._call(remove)

    def _only_the_object_is_gone(self, error: FileNotFoundError) -> None:
        if _s3_answer(error)[1] == "NoSuchBucket":
            raise error
        self._insist_on_folder()

    def _insist_on_folder(self) -> None:
        if self._folder and not self._folder.is_dir():
            raise Away("its folder is gone")

    def _write(self, path: str, content: bytes) -> None:
        if not self._folder:
            self._files.pipe_file(path, content)
            return
        self._insist_on_folder()
        # fsspec would write a file in place, and not wait for the disk.
        self._files.makedirs(folder := os.path.dirname(path), exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            try:
                os.fchmod(file.fileno(), self._folder.stat().st_mode & 0o666)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                os.replace(file.name, path)
            except OSError:
                os.unlink(file.name)
                raise

    def _call(self, action: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                self._open()
                return action()
            except (Away, StrideError):
                raise
            except Exception as error:  # each of fsspec's back ends has errors of its own
                said = self._address.said(error, self._secrets).rstrip(".")
                if _is_refusal(error):
                    advice = "Check the folder" if self._folder else "Check the bucket and its keys"
                    raise StrideError(f"Cannot use {self._service}: {said}. {advice}, and try again.") from None
                raise (Busy if _s3_answer(error)[0] else Away)(said) from None

        return self._patience.insist(attempt)

    def _open(self) -> None:
        with self._turn:
            if self._files:
                return
            if self._folder:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                import fsspec

                url = "file:///" if self._folder else self._url
                files, top = fsspec.url_to_fs(url, skip_instance_cache=True, **self._options)
            except ImportError as error:
                if self._address.scheme in ("s3", "file"):
                    raise MissingExtra("s3", "STRIDE_BLOBS") from None
                raise UsageError(f"STRIDE_BLOBS needs fsspec's package for it ({error}).") from None
            if self._address.scheme == "s3":
                files.retries = 1
                files.loop.set_exception_handler(_unless_a_cut)
            self._files, self._top = files, str(self._folder or top).rstrip("/")


def _s3_answer(error: Exception) -> tuple[int, str]:
    """Its status and code, if it is one. s3fs makes an `OSError` of most, whether or not they will pass."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return 0, ""
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), response.get("Error", {}).get("Code", "")


def _is_refusal(error: Exception) -> bool:
    """Whether the same request would only fail again."""
    status, code = _s3_answer(error)
    if status >= 300:
        return (status < 500 or status == 501) and status not in (307, 408, 409, 429) and code not in _PASSING
    return isinstance(error, PermissionError | FileNotFoundError | ValueError) or type(error).__name__ in _REFUSALS


def _unless_a_cut(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """When a connection is cut, aiohttp's task that sends the body fails too, and would print a traceback."""
    error = context.get("exception")
    if not (isinstance(error, OSError) or type(error).__module__.startswith("aiohttp")):
        loop.default_exception_handler(context)


def _for_s3(address: Address, aws: Mapping[str, str]) -> dict[str, Any]:
    """What neither the URL nor the environment gives, botocore finds in its usual places."""
    if unknown := set(address.options) - {"endpoint_url", "region"}:
        raise UsageError(f"{_EXAMPLE} It takes the options endpoint_url and region, and has {len(unknown)} more.")
    if bool(address.user) != bool(address.password):
        raise UsageError("STRIDE_BLOBS must have both keys or neither: s3://KEY:SECRET@BUCKET/PREFIX.")
    usual = [aws.get(f"AWS_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")]
    key, secret, token = (address.user, address.password, None) if address.user else usual
    endpoint = address.options.get("endpoint_url") or aws.get("AWS_ENDPOINT_URL_S3") or aws.get("AWS_ENDPOINT_URL")
    region = address.options.get("region") or aws.get("AWS_REGION") or aws.get("AWS_DEFAULT_REGION")
    limits = {"connect_timeout": 5, "read_timeout": 20, "retries": {"total_max_attempts": 1}}
    # Many stores that are not Amazon's refuse its newer checksums, and a blob's name is a better one.
    checksums = dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required")
    return {
        "key": key,
        "secret": secret,
        "token": token,
        "endpoint_url": endpoint,
        "client_kwargs": {"region_name": region} if region else {},
        "config_kwargs": limits | checksums,
        "use_listings_cache": False,
        "max_concurrency": 1,
    }
