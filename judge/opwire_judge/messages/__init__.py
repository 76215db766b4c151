"""What travels to and from `POST /v1/validate`. docs/protocol.md describes it.

`requests` and `stream` hold only forms, so that a server's own process need not load the judge.
"""
