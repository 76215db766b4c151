"""Worker processes: `main` runs inside them; `handle`, `pool` and `batch` run in the server."""
