"""Any schema and any answer give a judgement or a clear refusal."""

import functools
import json
import random

import pytest

from longstride.agent import schemas

DRAFT = "http://json-schema.org/draft-0{}/schema#"


def test_a_schema_that_could_judge_nothing_is_refused():
    for schema, told in [
        ({"description": "x" * schemas.LARGEST}, "more than 100,000 characters"),
        (functools.reduce(lambda inner, _: {"not": inner}, range(400), {}), "recursion"),
        ({"pattern": "a{99999999999999999999}"}, "too large"),
        ({"$ref": "#/minimum/a", "minimum": 1}, "cannot be read"),
    ]:
        with pytest.raises(ValueError, match=told):
            schemas.vet(schema)


def test_an_answer_that_cannot_be_judged_is_sent_back(monkeypatch):
    monkeypatch.setattr(schemas, "SECONDS", 0.1)
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)} | {"50": {}}
    for schema, answer, told in [
        ({"pattern": r"^(\w+\s?)*$"}, f'"{"a" * 60}!"', "too much time"),
        ({"$ref": "#/$defs/0", "$defs": doubling}, "1", "too much time"),
        ({"$schema": DRAFT.format(3), "type": "foo"}, "1", "Unknown type"),
        ({"multipleOf": 0.1}, "1" + "0" * 400, "too large"),
        ({}, "[" * 100_000, "not JSON"),
    ]:
        assert told in schemas.objection(answer, schema)


def test_no_schema_or_answer_raises_anything_else():
    rng, verdicts = random.Random(0), []
    keys = ["type", "$ref", "$id", "$schema", "items", "properties", "anyOf", "enum", "pattern", "multipleOf", "a"]
    atoms = [0, -1, 1e308, True, None, "", "#", "#/a", "#/enum/0", "(", "http://[", "string", *map(DRAFT.format, "347")]

    def table():
        return {rng.choice(keys): value() for _ in range(rng.randrange(3))}

    def value():
        return rng.choice([table, lambda: [value()], *[lambda: rng.choice(atoms)] * 3])()

    for schema in (table() for _ in range(300)):
        try:
            schemas.vet(schema)
        except ValueError:
            verdicts.append("refused")
        else:
            verdicts.append("sent back" if schemas.objection(json.dumps(value()), schema) else "taken")
    assert set(verdicts) == {"refused", "sent back", "taken"}
