"""Python types as JSON Schemas for the output."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ._abi import Json


def _closed(schema: Json) -> Json:
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


class _ClosedObjects(GenerateJsonSchema):
    """By default Pydantic allows unknown keys and drops them. A model would only waste tokens on
    them, perhaps without end. A class with `extra="allow"` still gets them."""

    def model_schema(self, schema: Any) -> Json:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> Json:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Json:
        return _closed(super().typed_dict_schema(schema))


def output_schema(kind: type) -> Json:
    return TypeAdapter(kind).json_schema(schema_generator=_ClosedObjects)
