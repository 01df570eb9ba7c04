"""What the three services share: gRPC and HTTP serving, request metrics, and their processes."""

from collections.abc import Iterable

SERVICE_NAMES = ("model", "corruption", "evaluator")


def service_modules(names: Iterable[str]) -> dict[str, str]:
    """The module that holds each service's `hosted`."""
    return {name: f"vlmgauge_services.{name}.bento" for name in names}
