"""opwire."""
