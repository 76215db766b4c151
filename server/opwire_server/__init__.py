"""opwire's HTTP service. Private; start it with `opwire serve`."""
