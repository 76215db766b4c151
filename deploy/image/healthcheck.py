"""The image's health check: exits with 0 if the server in this container is ready.

It cannot see the server's flags, so set the port and TLS by their variables.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def connect() -> HTTPConnection:
    port = int(os.environ.get("OPWIRE_PORT") or 8000)
    if not os.environ.get("OPWIRE_TLS_CERT"):
        return HTTPConnection("127.0.0.1", port, timeout=4)
    # The certificate is for the public name, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection("127.0.0.1", port, timeout=4, context=context)


try:
    connection = connect()
    connection.request("GET", "/readyz")
    reply = connection.getresponse()
    if reply.status != 200:
        sys.exit(f"not ready: {reply.status} {reply.read().decode()}")
except (OSError, HTTPException) as error:
    sys.exit(f"no answer from the server: {error}")
