"""Connections, requests and the moving of their bodies. Nothing here knows about workers."""
