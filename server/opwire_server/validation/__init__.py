"""`POST /v1/validate`: what a server can judge, and how a request is led through its runners."""
