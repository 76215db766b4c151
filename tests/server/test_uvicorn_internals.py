"""What `http/uvicorn_internals.py` relies on is where it was. Run this to raise uvicorn's cap."""

import ast
import asyncio
import inspect
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
import uvicorn
from packaging.requirements import Requirement
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from opwire_server.http import uvicorn_internals
from opwire_server.http.uvicorn_internals import DrainingServer, ServerConnection

HEAD = b"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n"

# An override would silently stop running if uvicorn renamed its method.
OVERRIDES = {
    DrainingServer: "startup handle_exit shutdown",
    ServerConnection: "connection_made connection_lost data_received on_headers_complete on_body "
    "on_message_complete on_response_complete pause_writing resume_writing "
    "timeout_keep_alive_handler",
}
# An assignment would silently do nothing if uvicorn renamed its attribute.
ATTRIBUTES = {
    uvicorn.Server: "force_exit should_exit server_state",
    ServerState: "connections tasks",
    HttpToolsProtocol: "connections cycle flow headers loop parser scheme scope transport url "
    "_unset_keepalive_if_required",
    RequestResponseCycle: "disconnected keep_alive message_event more_body response_complete "
    "response_started transport",
}


def serve_one(data, app):
    """Feeds `data` to uvicorn's own protocol, and gives that protocol once `app` has run."""

    async def main():
        config, state = uvicorn.Config(app, log_config=None, ws="none"), ServerState()
        protocol = HttpToolsProtocol(config=config, server_state=state, app_state={})
        transport = Mock(**{"get_extra_info.return_value": None, "is_closing.return_value": False})
        protocol.connection_made(transport)
        protocol.data_received(data)
        await asyncio.gather(*state.tasks)
        return protocol

    return asyncio.run(main())


async def answer(scope, receive, send, body=b""):
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def test_the_version_is_capped_and_within_the_cap():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, project["optional-dependencies"]["server"])
    (allowed,) = [need.specifier for need in needs if need.name == "uvicorn"]
    assert "<" in {bound.operator for bound in allowed}
    assert uvicorn.__version__ in allowed


@pytest.mark.parametrize("ours", OVERRIDES)
def test_the_overrides_are_the_listed_ones_and_take_the_same_arguments(ours):
    (theirs,) = ours.__bases__
    shared = {name for name in vars(ours).keys() & vars(theirs) if not name.startswith("__")}
    assert shared == set(OVERRIDES[ours].split())
    for name in shared:
        mine, original = (inspect.signature(getattr(kind, name)) for kind in (ours, theirs))
        assert list(mine.parameters) == list(original.parameters), name


def test_the_attributes_exist_and_ours_hide_none():
    protocol = serve_one(HEAD % 0, answer)
    server = uvicorn.Server(protocol.config)
    for instance in (server, server.server_state, protocol, protocol.cycle):
        assert set(ATTRIBUTES[type(instance)].split()) <= set(dir(instance))
    assert protocol.flow.write_paused is False
    tree = ast.parse(inspect.getsource(uvicorn_internals))
    for ours, instance in [(DrainingServer, server), (ServerConnection, protocol)]:
        (body,) = [node for node in tree.body if getattr(node, "name", "") == ours.__name__]
        used = {
            node.attr
            for node in ast.walk(body)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
        }
        assert used & set(vars(instance)) <= set(ATTRIBUTES[type(instance)].split())


def test_one_read_pauses_the_socket_and_one_receive_takes_all_of_it():
    """Only then is the rest of a body still in the socket when `read_into` starts."""
    head, messages = HEAD % (1 << 20), []
    part = bytes(len(uvicorn_internals._SCRATCH) - len(head))

    async def app(scope, receive, send):
        messages.append(await receive())
        await answer(scope, receive, send)

    serve_one(head + part, app).transport.pause_reading.assert_called_once()
    assert messages == [{"type": "http.request", "body": part, "more_body": True}]


def test_a_view_reaches_the_transport_uncopied_after_one_write_of_the_head():
    view = memoryview(bytes(100))

    async def app(scope, receive, send):
        await answer(scope, receive, send, view)

    head, body = serve_one(HEAD % 0, app).transport.write.call_args_list
    assert head.args[0].startswith(uvicorn_internals.STATUS_LINE[200])
    assert body.args[0] is view
