"""An answer that must be JSON of a given shape."""

import functools
import json
import re
import threading
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

import jsonschema
import msgspec
import referencing.jsonschema
from jsonschema.protocols import Validator
from referencing.exceptions import Unresolvable

from longstride.agent import wording
from longstride.text import one_line, valid
from longstride.workspace.formats.bounds import TooSlow, cause, within

LARGEST = 100_000
SECONDS = 5
"""Of CPU time, for one schema or one answer. A pattern or a few references can take for ever."""
_FENCED = re.compile(r"(?ms)^[ \t]*```\w*[ \t]*\n(.*)^[ \t]*```[ \t]*$")
_REFERENCE = re.compile(r'"\$(?:ref|dynamicRef)": ("(?:[^"\\]|\\.)*")')


def vet(schema: dict[str, Any]) -> None:
    """Raises a ValueError for one that could judge no answer."""
    if len(text := json.dumps(schema, ensure_ascii=False)) > LARGEST:
        raise ValueError(f"it has more than {LARGEST:,} characters")
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("its $schema must be a text")
    try:
        with _in_time():
            _vet(text)
    except jsonschema.SchemaError as error:
        raise ValueError(one_line(error.message, 300)) from error
    except Unresolvable as error:
        raise ValueError(f"its reference {one_line(error.ref)} must point into the schema itself") from error
    except (Exception, TooSlow) as error:  # the library lets all kinds through
        raise ValueError(f"it cannot be read ({cause(error)})") from error


@functools.lru_cache(16)
def _vet(text: str) -> None:
    """A pipeline gives each of its agents the same."""
    (validator := _validator(schema := json.loads(text))).check_schema(schema)
    resolver = referencing.Registry().resolver_with_root(referencing.jsonschema.DRAFT202012.create_resource(schema))
    for reference in dict.fromkeys(_REFERENCE.findall(text)):
        validator.check_schema(resolver.lookup(json.loads(reference)).contents)


def value_of(answer: str) -> Any:
    """Models put JSON in a code block however they are told not to."""
    try:
        return msgspec.json.decode(answer := valid(answer))
    except msgspec.DecodeError:
        if block := _FENCED.search(answer):
            return msgspec.json.decode(block[1])
        raise


def objection(answer: str, schema: Any) -> str | None:
    try:
        value = value_of(answer)
    except (msgspec.DecodeError, RecursionError) as error:
        return wording.BAD_FORM.format(faults=f"It is not JSON ({cause(error)}).")
    try:
        with _in_time():
            errors = islice(_validator(schema).iter_errors(value), 5)
            faults = [f"{one_line(error.json_path, 200)}: {one_line(error.message, 300)}" for error in errors]
    except (Exception, TooSlow) as error:
        faults = [f"It cannot be held against the schema ({cause(error)})."]
    return wording.BAD_FORM.format(faults="\n".join(faults)) if faults else None


def _in_time() -> AbstractContextManager[None]:
    """Only a signal stops a regular expression, and only the main thread gets one."""
    return within(SECONDS) if threading.current_thread() is threading.main_thread() else nullcontext()


def _validator(schema: Any) -> Validator:
    """With an empty registry, or a `$ref` would be fetched from the network."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, registry=referencing.Registry())
