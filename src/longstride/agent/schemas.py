"""An answer that must be JSON of a given shape."""

import json
import re
from itertools import islice
from typing import Any

import jsonschema
import msgspec
import referencing.jsonschema
from jsonschema.protocols import Validator
from referencing.exceptions import Unresolvable

from longstride.agent import wording
from longstride.text import one_line

_FENCED = re.compile(r"(?ms)^[ \t]*```\w*[ \t]*\n(.*)^[ \t]*```[ \t]*$")


def vet(schema: Any) -> None:
    """Raises a ValueError for one that could judge no answer."""
    if not isinstance(schema, dict):
        raise ValueError("it must be a dict")
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("its $schema must be a text")
    try:
        (validator := _validator(schema)).check_schema(schema)
        resource = referencing.jsonschema.DRAFT202012.create_resource(schema)
        resolver = referencing.Registry().resolver_with_root(resource)
        for reference in map(
            json.loads, re.findall(r'"\$(?:ref|dynamicRef)": ("(?:[^"\\]|\\.)*")', json.dumps(schema))
        ):
            validator.check_schema(resolver.lookup(reference).contents)
    except jsonschema.SchemaError as error:
        raise ValueError(one_line(error.message, 300)) from error
    except Unresolvable as error:
        raise ValueError(f"its reference {one_line(error.ref)} must point into the schema itself") from error


def value_of(answer: str) -> Any:
    """Models put JSON in a code block however they are told not to."""
    try:
        return msgspec.json.decode(answer)
    except msgspec.DecodeError:
        if block := _FENCED.search(answer):
            return msgspec.json.decode(block[1])
        raise


def objection(answer: str, schema: Any) -> str | None:
    try:
        errors = islice(_validator(schema).iter_errors(value_of(answer)), 5)
        faults = [f"{error.json_path}: {one_line(error.message, 300)}" for error in errors]
    except (msgspec.DecodeError, RecursionError) as error:
        faults = [f"It is not JSON ({one_line(str(error), 200)})."]
    return wording.BAD_FORM.format(faults="\n".join(faults)) if faults else None


def _validator(schema: Any) -> Validator:
    """With an empty registry, or a `$ref` would be fetched from the network."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, registry=referencing.Registry())
