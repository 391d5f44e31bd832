"""The keys that the user has entered: in the system keyring, or else in a file that only they can read.

The file also lists the providers whose keys are in the keyring, so that no other run pays for loading that.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from longstride.errors import UsageError
from longstride.home import Home

_SERVICE = "longstride"


def listed(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each provider's key, or `None` for one in the keyring. An environment that names no home has none."""
    if not (environ.get("STRIDE_HOME") or environ.get("HOME")) or not (path := _file(environ)).is_file():
        return {}
    try:
        return msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=dict[str, str | None])
    except msgspec.DecodeError:
        raise UsageError(f"{path} is damaged. Remove it, and enter the key again with /login in `stride`.") from None


def load(provider: str, environ: Mapping[str, str]) -> str | None:
    if (key := listed(environ).get(provider, "")) is not None:
        return key or None
    import keyring

    try:
        return keyring.get_password(_SERVICE, provider)
    except Exception as error:  # each backend has errors of its own
        raise UsageError(
            f"The key for {provider}/ is in the system keyring, which cannot be read here ({type(error).__name__}). "
            "Unlock it, or set the provider's key variable."
        ) from error


def save(provider: str, key: str, environ: Mapping[str, str]) -> str:
    """Returns where it went."""
    import keyring

    in_keyring = False
    with suppress(Exception):
        keyring.set_password(_SERVICE, provider, key)
        in_keyring = keyring.get_password(_SERVICE, provider) == key  # the null backend takes a key and keeps nothing
    _write(listed(environ) | {provider: None if in_keyring else key}, environ)
    return "the system keyring" if in_keyring else f"{_file(environ)}, which only you can read"


def forget(provider: str, environ: Mapping[str, str]) -> None:
    keys = listed(environ)
    if keys.get(provider, "") is None and load(provider, environ):
        import keyring

        keyring.delete_password(_SERVICE, provider)
    _write({name: key for name, key in keys.items() if name != provider}, environ)


def _file(environ: Mapping[str, str]) -> Path:
    return Home.find(environ).state / "keys" / "keys.json"


def _write(keys: Mapping[str, str | None], environ: Mapping[str, str]) -> None:
    import tempfile

    with tempfile.NamedTemporaryFile(dir=Home.find(environ).folder("keys"), delete=False) as file:
        file.write(msgspec.json.encode(keys))
    os.replace(file.name, _file(environ))
