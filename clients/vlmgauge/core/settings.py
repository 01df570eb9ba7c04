"""Settings are environment variables, or keys of a TOML file that `VLMGAUGE_CONFIG` names.

A key is the variable's name in lower case, without `VLMGAUGE_`. A variable wins over the file, and
an unknown key is an error. A list has commas between its values in a variable, and is an array in
the file. Two variables are not for the file: `VLMGAUGE_SERVER`, which is the command line's default
for `--server`, and `VLMGAUGE_BENTO_SERVICE`, which is what a Bento serves.
"""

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
    """For an image, going by its header."""
    max_image_bytes: PositiveInt = 50_000_000
    """For an image's file. One row of a dataset may take about four times this."""
    max_images_per_item: PositiveInt = 16
    """For one question."""
    max_options: int = Field(default=26, ge=2, le=26)
    """For one question. Each needs a letter."""
    max_question_chars: PositiveInt = 32_000
    """For a question, and each other text of an item."""
    max_items: PositiveInt = 1_000_000
    """A dataset's rows. They are counted before they are read, except in xlsx."""
    max_upload_bytes: PositiveInt = 8_000_000_000
    """For one upload of a dataset or a run."""
    max_unpacked_bytes: PositiveInt = 16_000_000_000
    """For a zip, xlsx or Parquet file, going by its declared sizes."""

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
    """Where state lives. By default the user's data folder, such as `~/.local/share/vlmgauge`."""
    database_url: str | None = None
    """Such as `postgresql://user:password@host/name`. By default, SQLite in the home."""
    plugins: CommaList[str] = ()
    """The files or modules to load as plug-ins."""

    host: str = "127.0.0.1"
    """Where `vlmgauge serve` listens."""
    evaluator_grpc_port: int = Field(default=7400, ge=0, le=65535)
    """What the command line and the SDK call. For any port, 0 picks a free one."""
    evaluator_http_port: int = Field(default=7401, ge=0, le=65535)
    """For the HTTP API, the pages and `/metrics`."""
    model_grpc_port: int = Field(default=7410, ge=0, le=65535)
    """Where the evaluator calls the model service."""
    model_http_port: int = Field(default=7411, ge=0, le=65535)
    """For the model service's HTTP API and `/metrics`."""
    corruption_grpc_port: int = Field(default=7420, ge=0, le=65535)
    """Where the evaluator calls the corruption service."""
    corruption_http_port: int = Field(default=7421, ge=0, le=65535)
    """For the corruption service's HTTP API and `/metrics`."""
    model_address: str | None = None
    """`HOST:PORT` of a model service that runs elsewhere, or a gRPC name for its replicas."""
    corruption_address: str | None = None
    """The same for the corruption service."""

    write_tokens: CommaList[Secret] = ()
    """The tokens with which a server lets a caller do anything."""
    read_tokens: CommaList[Secret] = ()
    """The tokens with which a server lets a caller only look."""
    token: Secret | None = None
    """The token that a client sends, and that the evaluator sends to the other services."""
    tls_cert: FilePath | None = None
    """The PEM certificate with which a server speaks TLS."""
    tls_key: FilePath | None = None
    """Its PEM key, unencrypted."""
    tls_ca: FilePath | None = None
    """The PEM file of the authority that a client trusts."""
    publish_token: Secret | None = None
    """The token for the server that `--publish` names."""
    publish_tls_ca: FilePath | None = None
    """The authority for that server."""
    allow_unauthenticated: bool = False
    """Lets a server without tokens listen beyond loopback."""
    embedded: bool = False
    """Set by the SDK for the services that it starts, whose only caller is their operator."""
    drain_seconds: NonNegativeFloat = 20.0
    """How long a stopping server lets calls finish."""

    stack_id: str = "server"
    """Evaluators that share a store and this name take over each other's unfinished runs."""
    lease_seconds: PositiveFloat = 30.0
    """How long a silent evaluator keeps its runs. A dead one on this machine loses them at once."""
    peer_patience_seconds: PositiveFloat = 60.0
    """How long the evaluator retries a call while a service is down."""
    call_deadline_seconds: PositiveFloat = 1800.0
    """For one scoring or corruption call, queueing included. Downloads and loads have none."""
    cells_in_flight: PositiveInt = 32
    """The images that a run has between corruption and the store, over all replicas. One counts
    again for every 2 megapixels. A run that writes text on a CPU keeps to 16, or to 2 if it cannot
    batch.
    """
    evaluator_memory_bytes: PositiveInt = 1_000_000_000
    """For the pixels that an evaluator holds, over all its runs and calls."""
    max_active_runs: PositiveInt = 32
    """The runs that one evaluator works on at once. It refuses more."""
    max_series: PositiveInt = 200
    """The combinations of model line, dataset and grid that Prometheus gets."""
    webhook_url: Annotated[SecretStr, AfterValidator(_check_url)] | None = None
    """Where a monitor's findings are posted."""

    image_storage_bytes: PositiveInt = 500_000_000_000
    """For the images of datasets and edits. Beyond it, uploads and edits fail until a prune."""
    prune_grace_seconds: float = Field(default=3600.0, gt=0, allow_inf_nan=False)
    """How long any prune spares what was just written or asked for."""
    prune_interval_seconds: PositiveFloat | None = None
    """How often a server prunes by itself. By default never. The next four need it."""
    prune_older_than_days: Days | None = None
    """Those prunes remove runs that ended this long ago."""
    prune_keep_runs: NonNegativeInt | None = None
    """They remove runs beyond this many of the newest. With an age too, a run must meet both."""
    prune_include_unfinished: bool = False
    """They also take runs that could be resumed."""
    prune_unused_days: Days | None = None
    """They remove cached results and checkpoints that were not used for this long."""

    device: str = "auto"
    """`auto` takes CUDA, then MPS, then the CPU. Or name one, such as `cpu` or `cuda:1`."""
    max_loaded_models: PositiveInt = 4
    """The checkpoints in memory, judges included. A base and its adapters count as one."""
    model_memory_share: float = Field(default=0.9, gt=0, le=1)
    """The share of the device's memory that loaded checkpoints may take together."""
    batch_tokens: PositiveInt | None = None
    """The tokens in one batch. By default, it follows from the device and its free memory."""
    image_cache_bytes: int = Field(default=1_000_000_000, ge=0)
    """For encoded images, and their keys and values. 0 turns the cache off."""
    max_queued_calls: PositiveInt = 256
    """The calls that may wait or run in a model service. More get `RESOURCE_EXHAUSTED`."""

    vllm_python: FilePath | None = None
    """The Python of the environment that holds vLLM. By default, the service's own."""
    vllm_memory_share: float | None = Field(default=None, gt=0, le=1)
    """The share of each GPU that one engine takes. By default, by the size of its weights."""
    vllm_tensor_parallel: PositiveInt = 1
    """The GPUs that one engine spans. Unless you set it, even to 1, it grows as weights need.
    """
    vllm_options: dict[str, Any] = Field(default_factory=dict)
    """More engine arguments, as a JSON object such as `{"max_model_len": 8192}`."""

    endpoints: CommaList[str] = ()
    """The base URLs that a server may call. A command's own services may call any."""
    endpoint_keys: dict[str, Secret] = Field(default_factory=dict)
    """A JSON object from base URL to key."""
    endpoint_concurrency: PositiveInt = 8
    """The requests in flight to one endpoint."""
    endpoint_timeout_seconds: PositiveFloat = 300.0
    """How long an endpoint may stay silent."""

    checkpoint_folders: CommaList[Path] = ()
    """The folders under which checkpoints may lie. Unset: any, or none on a shared server."""
    checkpoint_buckets: CommaList[Annotated[str, Field(pattern=r"^s3://[^/]+")]] = ()
    """Such as `s3://models/team-a`. Unset: any, or none on a shared server."""
    hub_models: CommaList[str] = ("*",)
    """Patterns of the hub names that may be loaded, such as `my-team/*`, or `none`."""
    allow_checkpoint_uploads: bool = True
    """Whether callers may send checkpoints. If not, a folder's path is sent as it is."""
    allow_remote_code: bool = False
    """Whether the `.py` files that a checkpoint's `auto_map` names are run."""
    allow_pickles: bool = False
    """Whether `.bin` weights are read where there are no safetensors."""
    max_checkpoint_bytes: PositiveInt = 200_000_000_000
    """For one checkpoint from an upload or a bucket."""
    checkpoint_storage_bytes: PositiveInt = 500_000_000_000
    """For an evaluator's uploads, and for a model service's copies."""
    evaluator_address: str | None = None
    """`HOST:PORT` from which a model service with another home gets uploads."""
    s3_endpoint: str | None = None
    """For `s3://` checkpoints in a store other than AWS."""
    s3_key_id: str | None = None
    """For `s3://` checkpoints. By default, AWS's usual variables and files apply."""
    s3_secret: Secret | None = None
    """That key's secret."""

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    """Or `DEBUG`, `WARNING` or `ERROR`."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`text` or `json`. `auto` is text on a terminal, and JSON elsewhere."""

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
