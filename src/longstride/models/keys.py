"""A provider's key, from the user's command, the environment or the stored keys."""

import asyncio
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from longstride.errors import UsageError
from longstride.models import keystore
from longstride.models.faults import ModelError
from longstride.models.providers import KEY_VARIABLES, Provider
from longstride.text import inert, one_line

COMMAND_SECONDS = 60.0
_MOST_OUTPUT = 64 * 1024
_WELL_FORMED = re.compile(r"[!-~]+")
# Local servers take stand-ins such as "ollama" or "x", and masking those would garble honest text.
_SHORTEST_SECRET = 8
# How a JSON Web Token starts, such as Microsoft Entra's. It is not taken in the header for keys.
_TOKEN = "eyJ"


class NoKey(UsageError):
    """The provider needs a key, and none is at hand."""


class Key:
    def __init__(self, provider: Provider, environ: Mapping[str, str], command: str | None) -> None:
        self._header, self._environ, self.command = provider.key_header, environ, command
        found = {name: value for name in KEY_VARIABLES if (value := environ.get(name, "").strip())}
        self._seen = set(found.values())
        with suppress(UsageError):  # it is raised below, if a stored key is needed
            self._seen.update(filter(None, keystore.listed(environ).values()))
        variable = next((name for name in provider.key_variables if name in found), provider.key_variables[0])
        self.source = "key_command" if command else variable
        self._value = None if command else found.get(variable)
        if not (self._value or command) and (stored := keystore.load(provider.name, environ)):
            self._value, self.source = stored, "the stored key (/login in `stride` replaces it)"
            self._seen.add(stored)
        if not (self._value or command or provider.key_optional):
            raise NoKey(
                f"{provider.name}/ needs a key. Set {variable}, or key_command in config.toml. "
                "/login in `stride` stores one."
            )
        if self._value and not _WELL_FORMED.fullmatch(self._value):
            raise UsageError(f"{variable} holds a space or a character that no key has. Copy the key again.")

    @property
    def secrets(self) -> tuple[str, ...]:
        """Longest first, so that masking one leaves no part of another."""
        return tuple(sorted((key for key in self._seen if len(key) >= _SHORTEST_SECRET), key=lambda key: -len(key)))

    def masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[key]")
        return text

    async def headers(self) -> dict[str, str]:
        if self.command and self._value is None:
            await self.fetch(self.command)
        if self._value is None:
            return {}
        if self._header == "Authorization" or (self._header == "api-key" and self._value.startswith(_TOKEN)):
            return {"Authorization": f"Bearer {self._value}"}
        return {self._header: self._value}

    async def fetch(self, command: str) -> None:
        code, output, errors = await _run(command, self._environ)
        # Password managers print the secret on the first line and notes below it.
        value = output.strip().partition("\n")[0].strip()
        self._seen.add(value)
        if code:
            said = inert(one_line(self.masked(errors), 200)) or "no message"
            raise ModelError(f"key_command failed with exit code {code} ({said}). Mend it in config.toml.")
        if not _WELL_FORMED.fullmatch(value):
            raise ModelError("key_command printed no key on its first line. Mend it in config.toml.")
        self._value = value


async def _run(command: str, environ: Mapping[str, str]) -> tuple[int, str, str]:
    # It runs outside the sandbox, so it must not start in the workspace, whose files the model can write.
    home = environ.get("HOME", "")
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        env=dict(environ),
        cwd=home if os.path.isdir(home) else "/",
        start_new_session=True,
    )
    reading = asyncio.gather(_start_of(process.stdout), _start_of(process.stderr), process.wait())
    try:
        output, errors, code = await asyncio.wait_for(asyncio.shield(reading), COMMAND_SECONDS)
    except TimeoutError:
        raise ModelError(
            f"key_command did not finish in {COMMAND_SECONDS:g} s. It must print the key without asking anything."
        ) from None
    finally:
        if not reading.done():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(reading, 1)
    return code, output, errors


async def _start_of(stream: asyncio.StreamReader | None) -> str:
    kept = b""
    while stream and (piece := await stream.read(_MOST_OUTPUT)):
        kept = (kept + piece)[:_MOST_OUTPUT]
    return kept.decode(errors="replace")
