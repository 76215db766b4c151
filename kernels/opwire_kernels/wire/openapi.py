"""The messages as JSON Schema, for the server's OpenAPI document."""

import json
import re
from typing import Any

import msgspec

from ..dtypes import BY_NAME
from ..jobs import KINDS
from ..jobs.forms import NodeForm
from . import forms

_REFERENCE = "#/components/schemas/{name}"


def openapi_schemas() -> dict[str, Any]:
    """Entries for `components.schemas`, among them `Request`, `Response` and `Refusal`."""
    roots = [*(kind.form for kind in KINDS), NodeForm, forms.ResultForm, forms.DeviceForm]
    _, found = msgspec.json.schema_components(roots, ref_template=_REFERENCE)
    # The document names each form after what it describes.
    schemas: dict[str, Any] = json.loads(re.sub(r'(?<=\w)Form"', '"', json.dumps(found)))
    # What is decoded in a second step is opaque in the types.
    for name in ("OpJob", "Node"):
        schemas[name]["properties"]["attrs"] = {"type": "object"}
    schemas["Program"]["properties"]["nodes"] = _array(_reference("Node"))
    binary = {"type": "string", "format": "binary"}
    for name in ("Tensor", "ResultTensor"):
        schemas[name]["properties"] |= {"data": binary, "pad": binary}
    schemas["ResultTensor"]["properties"]["dtype"] = {"enum": list(BY_NAME)}

    jobs = _array({"oneOf": [_reference(kind.__name__) for kind in KINDS]})
    request = _object(device={"type": "string", "default": "auto"}, jobs=jobs)
    return schemas | {
        "Request": request | {"required": ["jobs"], "additionalProperties": False},
        "Response": _object(device=_reference("Device"), results=_array(_reference("Result"))),
        "Refusal": _object(error=_reference("Error")),
    }


def _reference(name: str) -> dict[str, Any]:
    return {"$ref": _REFERENCE.format(name=name)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
