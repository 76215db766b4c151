"""opwire's engine: ops, their compiler and their devices. Private; the public API is `opwire`."""

__version__ = "0.1.0"
