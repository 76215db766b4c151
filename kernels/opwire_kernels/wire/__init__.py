"""The msgpack form of jobs and results, in both directions. docs/protocol.md describes it.

Decoders give tensors as views of the buffer they read. Encoders give chunks, to be sent one
after another, in which each tensor of `VIEW_BYTES` or more is a view and not a copy.
"""

from .forms import MEDIA_TYPE, MEDIA_TYPES
from .openapi import openapi_schemas, schema_of
from .reading import Request, decode_request, read_device
from .responses import decode_response, encode_response, encode_results, response_head
from .tensors import ALIGNMENT, VIEW_BYTES, Buffer, Chunk, address, aligning_offset
from .writing import RequestWriter, encode_request

__all__ = [
    "ALIGNMENT",
    "MEDIA_TYPE",
    "MEDIA_TYPES",
    "VIEW_BYTES",
    "Buffer",
    "Chunk",
    "Request",
    "RequestWriter",
    "address",
    "aligning_offset",
    "decode_request",
    "decode_response",
    "encode_request",
    "encode_response",
    "encode_results",
    "openapi_schemas",
    "read_device",
    "response_head",
    "schema_of",
]
