"""Worker processes. `main` and `results` run inside them, `handle` and `pool` in the server."""
