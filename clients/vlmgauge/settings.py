"""Every setting, read from `VLMGAUGE_*` environment variables. docs/settings.md lists them."""

from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from vlmgauge.errors import SetupError

_PREFIX = "VLMGAUGE_"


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


class Settings(Limits):
    home: Path = Field(default_factory=lambda: user_data_path("vlmgauge"))
    database_url: str | None = None

    host: str = "127.0.0.1"
    evaluator_grpc_port: int = Field(default=7400, ge=0, le=65535)
    evaluator_http_port: int = Field(default=7401, ge=0, le=65535)
    model_grpc_port: int = Field(default=7410, ge=0, le=65535)
    model_http_port: int = Field(default=7411, ge=0, le=65535)
    corruption_grpc_port: int = Field(default=7420, ge=0, le=65535)
    corruption_http_port: int = Field(default=7421, ge=0, le=65535)
    model_address: str | None = None
    corruption_address: str | None = None

    stack_id: str = "server"
    lease_seconds: PositiveFloat = 30.0
    peer_patience_seconds: PositiveFloat = 60.0
    call_deadline_seconds: PositiveFloat = 1800.0
    cells_in_flight: PositiveInt = 32

    device: str = "auto"
    max_loaded_models: PositiveInt = 2
    batch_tokens: PositiveInt | None = None
    image_cache_bytes: int = Field(default=1_000_000_000, ge=0)

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (
            f"{_PREFIX}{str(fault['loc'][0]).upper()}={fault['input']!r}: {fault['msg']}"
            for fault in error.errors()
        )
        raise SetupError(f"Bad setting. {'; '.join(faults)}.") from None
