"""Every setting, from `VLMGAUGE_*` variables or a TOML file. docs/settings.md lists them."""

import ipaddress
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from vlmgauge.core.errors import SetupError
from vlmgauge.core.housekeeping import Days, PruneRules

_PREFIX = "VLMGAUGE_"
_T = TypeVar("_T")


def _split_at_commas(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _check_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("http://", "https://")):
        raise ValueError("it must start with http:// or https://")
    return url


CommaList: TypeAlias = Annotated[tuple[_T, ...], NoDecode, BeforeValidator(_split_at_commas)]
"""An array in the file, and values with commas between them in a variable."""
Secret: TypeAlias = Annotated[SecretStr, Field(min_length=1)]


class Limits(BaseSettings):
    """Bounds on input, each checked before the memory is spent."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    max_image_pixels: PositiveInt = 64_000_000
    max_image_bytes: PositiveInt = 50_000_000
    max_images_per_item: PositiveInt = 16
    max_options: int = Field(default=26, ge=2, le=26)
    max_question_chars: PositiveInt = 32_000
    max_items: PositiveInt = 1_000_000
    max_upload_bytes: PositiveInt = 8_000_000_000
    max_unpacked_bytes: PositiveInt = 16_000_000_000

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        in_file = {name: it for name, it in _read_file().items() if name in cls.model_fields}
        return init_settings, env_settings, InitSettingsSource(settings_cls, in_file)


class Settings(Limits):
    home: Path = Field(default_factory=lambda: user_data_path("vlmgauge"))
    database_url: str | None = None
    plugins: CommaList[str] = ()

    host: str = "127.0.0.1"
    evaluator_grpc_port: int = Field(default=7400, ge=0, le=65535)
    evaluator_http_port: int = Field(default=7401, ge=0, le=65535)
    model_grpc_port: int = Field(default=7410, ge=0, le=65535)
    model_http_port: int = Field(default=7411, ge=0, le=65535)
    corruption_grpc_port: int = Field(default=7420, ge=0, le=65535)
    corruption_http_port: int = Field(default=7421, ge=0, le=65535)
    model_address: str | None = None
    corruption_address: str | None = None

    write_tokens: CommaList[Secret] = ()
    read_tokens: CommaList[Secret] = ()
    token: Secret | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_ca: FilePath | None = None
    publish_token: Secret | None = None
    publish_tls_ca: FilePath | None = None
    allow_unauthenticated: bool = False
    embedded: bool = False
    drain_seconds: NonNegativeFloat = 20.0

    stack_id: str = "server"
    lease_seconds: PositiveFloat = 30.0
    peer_patience_seconds: PositiveFloat = 60.0
    call_deadline_seconds: PositiveFloat = 1800.0
    cells_in_flight: PositiveInt = 32
    evaluator_memory_bytes: PositiveInt = 1_000_000_000
    max_active_runs: PositiveInt = 32
    max_series: PositiveInt = 200
    webhook_url: Annotated[SecretStr, AfterValidator(_check_url)] | None = None

    image_storage_bytes: PositiveInt = 500_000_000_000
    prune_grace_seconds: float = Field(default=3600.0, gt=0, allow_inf_nan=False)
    prune_interval_seconds: PositiveFloat | None = None
    prune_older_than_days: Days | None = None
    prune_keep_runs: NonNegativeInt | None = None
    prune_include_unfinished: bool = False
    prune_unused_days: Days | None = None

    device: str = "auto"
    max_loaded_models: PositiveInt = 4
    model_memory_share: float = Field(default=0.9, gt=0, le=1)
    batch_tokens: PositiveInt | None = None
    image_cache_bytes: int = Field(default=1_000_000_000, ge=0)
    max_queued_calls: PositiveInt = 256

    vllm_python: FilePath | None = None
    vllm_memory_share: float | None = Field(default=None, gt=0, le=1)
    vllm_tensor_parallel: PositiveInt = 1
    vllm_options: dict[str, Any] = Field(default_factory=dict)

    endpoints: CommaList[str] = ()
    endpoint_keys: dict[str, Secret] = Field(default_factory=dict)
    endpoint_concurrency: PositiveInt = 8
    endpoint_timeout_seconds: PositiveFloat = 300.0

    checkpoint_folders: CommaList[Path] = ()
    checkpoint_buckets: CommaList[Annotated[str, Field(pattern=r"^s3://[^/]+")]] = ()
    hub_models: CommaList[str] = ("*",)
    allow_checkpoint_uploads: bool = True
    allow_remote_code: bool = False
    allow_pickles: bool = False
    max_checkpoint_bytes: PositiveInt = 200_000_000_000
    checkpoint_storage_bytes: PositiveInt = 500_000_000_000
    evaluator_address: str | None = None
    s3_endpoint: str | None = None
    s3_key_id: str | None = None
    s3_secret: Secret | None = None

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["auto", "text", "json"] = "auto"

    @field_validator(*(f"prune_{rule}" for rule in PruneRules.model_fields if rule != "dry_run"))
    @classmethod
    def _check_scheduled(cls, value: object, info: ValidationInfo) -> object:
        is_set = value is not None and value is not False
        if is_set and not info.data.get("prune_interval_seconds"):
            raise ValueError(f"it is for scheduled prunes, so set {_PREFIX}PRUNE_INTERVAL_SECONDS")
        return value

    @property
    def prune_rules(self) -> PruneRules:
        """For the server's scheduled prunes."""
        return PruneRules(
            older_than_days=self.prune_older_than_days,
            keep_runs=self.prune_keep_runs,
            include_unfinished=self.prune_include_unfinished,
            unused_days=self.prune_unused_days,
        )

    @property
    def shared(self) -> bool:
        """Whether callers may be other people than the operator."""
        has_tokens = bool(self.write_tokens or self.read_tokens)
        # A server that waives tokens may be on loopback behind a proxy.
        reachable = self.allow_unauthenticated or not is_loopback(self.host)
        return not self.embedded and (has_tokens or reachable)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # A fault never quotes the value, which may be a token or hold a password.
        faults = (
            f"{_PREFIX}{'.'.join(map(str, fault['loc'])).upper()}: {fault['msg']}"
            for fault in error.errors()
        )
        raise SetupError(f"Bad setting. {'; '.join(faults)}.") from None
    except SettingsError as error:
        raise SetupError(f"Bad setting: {error}. It must be JSON.") from None


def _read_file() -> dict[str, Any]:
    if not (path := os.environ.get(f"{_PREFIX}CONFIG")):
        return {}
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"{_PREFIX}CONFIG: cannot read {path} as TOML: {error}") from None
    if unknown := sorted(values.keys() - Settings.model_fields.keys()):
        raise SetupError(f"{path} has settings that do not exist: {', '.join(unknown)}.")
    return values


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
