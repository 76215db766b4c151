"""opwire's HTTP service. Private; people run it with `opwire serve`."""

from .app import create_app
from .running import background, serve
from .settings import Settings

__all__ = ["Settings", "background", "create_app", "serve"]
