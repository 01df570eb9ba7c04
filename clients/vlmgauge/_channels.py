"""Options for gRPC channels, shared by the SDK and by the evaluator's calls to its peers."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def channel_options(address: str) -> list[tuple[str, int]]:
    return [
        ("grpc.max_receive_message_length", -1),
        # By default gRPC waits up to two minutes before it tries a restarted peer again.
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2000),
        # Pings find a peer that vanished without closing its connections.
        ("grpc.keepalive_time_ms", 30_000),
        ("grpc.http2.max_pings_without_data", 0),
        # An error that lists a dataset's bad rows travels as metadata.
        ("grpc.max_metadata_size", 1 << 20),
        ("grpc.enable_http_proxy", int(not is_loopback(urlsplit(f"//{address}").hostname))),
    ]
