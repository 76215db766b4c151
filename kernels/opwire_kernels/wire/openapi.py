"""The messages as JSON Schema, for the server's OpenAPI document."""

from typing import Any

import msgspec

from ..dtypes import BY_NAME
from ..jobs import KINDS
from ..jobs.forms import NodeForm
from . import forms


def openapi_schemas() -> dict[str, Any]:
    """The schemas `Request`, `Response` and `Refusal`, each complete with no reference."""
    parts = _parts()
    jobs = _array({"oneOf": [_reference(kind.form) for kind in KINDS]})
    request = _object(device={"type": "string", "default": "auto"}, jobs=jobs)
    results = _array(_reference(forms.ResultForm))
    messages = {
        "Request": request | {"required": ["jobs"], "additionalProperties": False},
        "Response": _object(device=_reference(forms.DeviceForm), results=results),
        "Refusal": _object(error=_reference(forms.ErrorForm)),
    }
    return {name: _inline(schema, parts) | {"title": name} for name, schema in messages.items()}


def schema_of(form: type) -> Any:
    """The schema of any other form, complete with no reference."""
    (schema,), parts = msgspec.json.schema_components([form], ref_template="{name}")
    return _inline(schema, parts)


def _parts() -> dict[str, Any]:
    """The schema of each form, by the name of its class."""
    roots = [*(kind.form for kind in KINDS), NodeForm, forms.ResultForm, forms.DeviceForm]
    _, parts = msgspec.json.schema_components(roots, ref_template="{name}")
    for name, part in parts.items():
        part["title"] = name.removesuffix("Form")
    # The types leave opaque what is decoded in a second step.
    for name in ("OpJobForm", "NodeForm"):
        parts[name]["properties"]["attrs"] = {"type": "object"}
    parts["ProgramForm"]["properties"]["nodes"] = _array(_reference(NodeForm))
    binary = {"type": "string", "format": "binary"}
    for name in ("TensorForm", "ResultTensorForm"):
        parts[name]["properties"] |= {"data": binary, "pad": binary}
    parts["ResultTensorForm"]["properties"]["dtype"] = {"enum": list(BY_NAME)}
    return parts


def _inline(schema: Any, parts: dict[str, Any]) -> Any:
    """`schema`, with each reference replaced by the part that it names."""
    if isinstance(schema, list):
        return [_inline(entry, parts) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inline(parts[schema["$ref"]], parts)
    return {key: _inline(value, parts) for key, value in schema.items()}


def _reference(form: type) -> dict[str, Any]:
    return {"$ref": form.__name__}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
