"""Every setting. Field `max_jobs` is the flag `--max-jobs` and the variable `OPWIRE_MAX_JOBS`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

GIB = 1 << 30
_DAY = 86_400


class Settings(BaseSettings):
    """A server's settings. Arguments win over the environment."""

    model_config = SettingsConfigDict(
        env_prefix="OPWIRE_",
        env_ignore_empty=True,
        frozen=True,
        # An error must not quote the token.
        hide_input_in_errors=True,
    )

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 takes a free one.")
    device: str = Field("auto", description="Default device: auto, cpu, cuda, cuda:N or cuda-sim.")
    cpu_workers: int = Field(1, ge=1, description="Worker processes for the CPU.")

    token: SecretStr | None = Field(None, description="The access token. Never a flag.")
    token_file: Path | None = Field(
        None, description="File that holds the access token; wins over OPWIRE_TOKEN."
    )
    no_auth: bool = Field(False, description="Start without a token on any address.")
    allow_kernels: bool = Field(
        False, description="Run clients' own CUDA source. Amounts to shell access; needs a token."
    )
    tls_cert: Path | None = Field(None, description="PEM certificate chain; turns TLS on.")
    tls_key: Path | None = Field(None, description="PEM private key, if not in the certificate.")

    max_request_bytes: int = Field(GIB, gt=0, description="Bytes of tensors in one request.")
    max_response_bytes: int = Field(GIB, gt=0, description="Bytes of tensors in one response.")
    max_job_memory_bytes: int = Field(
        4 * GIB, gt=0, description="Working memory of one job on the CPU or the simulator."
    )
    max_jobs: int = Field(10_000, gt=0, description="Jobs in one request.")
    max_program_nodes: int = Field(10_000, gt=0, description="Nodes in one program.")
    job_timeout: float = Field(300, gt=0, le=30 * _DAY, description="Seconds one job may run.")

    max_buffered_bytes: int = Field(
        4 * GIB, gt=0, description="Bytes of requests held at once, and again of responses."
    )
    max_queue: int = Field(256, ge=0, description="Requests that may wait for one device.")
    max_connections: int = Field(1024, gt=0, description="Open connections.")
    header_timeout: float = Field(
        10, gt=0, le=_DAY, description="Seconds to send a request's headers."
    )
    transfer_timeout: float = Field(
        20, gt=0, le=_DAY, description="Seconds an upload or download may stall."
    )
    keep_alive_timeout: int = Field(
        75, gt=0, le=_DAY, description="Seconds an idle connection stays open."
    )
    drain_timeout: float = Field(
        15, ge=0, le=_DAY, description="Seconds requests get to finish after SIGTERM."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="Least severe level to log. At info, every request gets a line."
    )

    @property
    def max_body_bytes(self) -> int:
        """The request limit counts tensors, so a body may add a little for its framing."""
        return self.max_request_bytes + self.max_request_bytes // 4096 + 1024
