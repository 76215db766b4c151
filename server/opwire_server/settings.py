"""Every setting. Field `max_jobs` is the flag `--max-jobs` and the variable `OPWIRE_MAX_JOBS`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal, get_origin

from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

GIB = 1 << 30
_DAY = 86_400
# Each runner holds a CUDA context, and may need gigabytes for the largest cases.
_MOST_RUNNERS = 8

# Limits travel to workers and clients as 64-bit integers.
_Limit = Annotated[int, Field(gt=0, lt=1 << 63)]


class Settings(BaseSettings):
    """A server's settings. Those that are not given come from the environment.

    Args:
        **settings: Any flag of `opwire serve`, with underscores, or `token`. docs/operations.md
            lists them with their defaults.

    Example:
        >>> from opwire_server import Settings
        >>> settings = Settings(device="cpu", max_jobs=100)
        >>> settings.max_jobs, settings.job_timeout
        (100, 300.0)
    """

    model_config = SettingsConfigDict(
        env_prefix="OPWIRE_",
        env_ignore_empty=True,
        frozen=True,
        # An error must not quote the token.
        hide_input_in_errors=True,
    )

    host: str = Field(default="127.0.0.1", description="Address to listen on.")
    port: int = Field(
        default=8000, ge=0, le=65535, description="Port to listen on; 0 takes a free one."
    )
    device: str = Field(
        default="auto", description="Default device: auto, cpu, cuda, cuda:N or cuda-sim."
    )
    cpu_workers: int = Field(default=1, ge=1, description="Worker processes for the CPU.")

    token: SecretStr | None = Field(default=None, description="The access token. Never a flag.")
    token_file: Path | None = Field(
        default=None, description="File that holds the access token; wins over OPWIRE_TOKEN."
    )
    no_auth: bool = Field(default=False, description="Start without a token on any address.")
    allow_kernels: bool = Field(
        default=False,
        description="Run clients' own CUDA and Python. Amounts to shell access; needs a token.",
    )
    tls_cert: Path | None = Field(default=None, description="PEM certificate chain; turns TLS on.")
    tls_key: Path | None = Field(
        default=None, description="PEM private key, if not in the certificate."
    )

    max_request_bytes: _Limit = Field(default=GIB, description="Bytes of tensors in one request.")
    max_response_bytes: _Limit = Field(default=GIB, description="Bytes of tensors in one response.")
    max_job_memory_bytes: _Limit = Field(
        default=4 * GIB, description="Working memory of one job on the CPU or the simulator."
    )
    max_jobs: _Limit = Field(default=10_000, description="Jobs in one request.")
    max_program_nodes: _Limit = Field(default=10_000, description="Nodes in one program.")
    job_timeout: float = Field(
        default=300, gt=0, le=30 * _DAY, description="Seconds one job may run."
    )

    runners: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="Processes that judge at once. Default: one for each core, up to 8.",
    )
    case_timeout: float = Field(
        default=300,
        gt=0,
        le=_DAY,
        description="Seconds one call or import of a candidate may take.",
    )
    validation_timeout: float = Field(
        default=3600, gt=0, le=30 * _DAY, description="Seconds one candidate's validation may take."
    )
    max_source_bytes: _Limit = Field(
        default=16 << 20, description="Bytes of the files that come with a candidate."
    )
    max_runner_memory_bytes: _Limit = Field(
        default=16 * GIB, description="Host memory of one runner, with its children."
    )
    max_runner_file_bytes: _Limit = Field(
        default=2 * GIB, description="Bytes of one runner's files, with its builds."
    )
    max_output_bytes: _Limit = Field(
        default=16 << 10, description="Bytes kept of what one case prints."
    )
    max_build_cache_bytes: _Limit = Field(
        default=2 * GIB, description="Bytes of candidates' builds that are kept for next time."
    )

    max_buffered_bytes: _Limit = Field(
        default=4 * GIB, description="Bytes of requests held at once, and again of responses."
    )
    max_queue: int = Field(
        default=256, ge=0, description="Requests that may wait for one device, or for runners."
    )
    max_connections: _Limit = Field(default=1024, description="Open connections.")
    header_timeout: float = Field(
        default=10, gt=0, le=_DAY, description="Seconds to send a request's headers."
    )
    transfer_timeout: float = Field(
        default=20, gt=0, le=_DAY, description="Seconds an upload or download may stall."
    )
    keep_alive_timeout: int = Field(
        default=75, gt=0, le=_DAY, description="Seconds an idle connection stays open."
    )
    drain_timeout: float = Field(
        default=15, ge=0, le=_DAY, description="Seconds requests get to finish after SIGTERM."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="Least severe level to log. At info, every request gets a line."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        """Spaces around a value never matter, and nor does letter case in a choice."""
        if not isinstance(value, str):
            return value
        kind = cls.model_fields[str(info.field_name)].annotation
        is_choice = info.field_name == "device" or get_origin(kind) is Literal
        return value.strip().lower() if is_choice else value.strip()

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: object) -> object:
        """Kubernetes sets `OPWIRE_PORT=tcp://...` in every pod beside a Service named opwire."""
        is_link = isinstance(value, str) and value.startswith("tcp://")
        return cls.model_fields["port"].default if is_link else value

    @property
    def runner_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
        return self.runners or min(cores, _MOST_RUNNERS)

    @property
    def max_body_bytes(self) -> int:
        """The request limit counts tensors, so a body may add a little for its framing."""
        return self.max_request_bytes + self.max_request_bytes // 4096 + 1024
