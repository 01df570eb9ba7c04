"""What other programs reach over the network: the gRPC contract, HTTP routes and Prometheus."""

import pkgutil
from importlib import import_module

import httpx
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from prometheus_client.parser import text_string_to_metric_families

import vlmgauge.v1

# What /openapi.json leaves out. A pin keeps those that the service answers.
_PAGES = (
    *("/", "/livez", "/readyz", "/healthz", "/metrics", "/openapi.json", "/docs.json"),
    *("/runs", "/runs/{id}", "/runs/{id}/report.html", "/history?line=main"),
)
_HARMLESS_CALLS = {"corruption": "/v1/engine", "evaluator": "/v1/runs", "model": "/v1/models"}
# The servers are plain HTTP on loopback, and loading certificates would slow every call.
_HTTP = {"trust_env": False, "verify": False, "timeout": 60}


def contract():
    """A line for each method, field and enum value."""
    lines = []
    for found in pkgutil.iter_modules(vlmgauge.v1.__path__, "vlmgauge.v1."):
        if found.name.endswith("_pb2"):
            file = FileDescriptorProto()
            import_module(found.name).DESCRIPTOR.CopyToProto(file)
            lines += _declarations(file.package, file.message_type, file.enum_type)
            lines += (
                f"{file.package}.{service.name}/{it.name}"
                f"({'stream ' * it.client_streaming}{it.input_type}) "
                f"returns ({'stream ' * it.server_streaming}{it.output_type})"
                for service in file.service
                for it in service.method
            )
    return lines


def _declarations(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{it.name} = {it.number}" for it in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            words = [field.type_name or FieldDescriptorProto.Type.Name(field.type)]
            if field.label == FieldDescriptorProto.LABEL_REPEATED:
                words.append("repeated")
            elif field.proto3_optional:
                words.append("optional")
            elif field.HasField("oneof_index"):
                words.append(f"in oneof {message.oneof_decl[field.oneof_index].name}")
            yield f"{name}.{field.name} = {field.number} {' '.join(words)}"
        yield from _declarations(name, message.nested_type, message.enum_type)


def routes(server):
    lines = []
    for service in sorted(server.addresses):
        for path, verbs in get(server, service, "/openapi.json").json()["paths"].items():
            lines += (
                f"{service} {v.upper()} {path} {it['operationId']}" for v, it in verbs.items()
            )
        for page in _PAGES:
            if get(server, service, page.format(id="shipped")).is_success:
                lines.append(f"{service} GET {page}")
    return lines


def series(server):
    """The labels of every series, with the accuracy that it measures drift from."""
    return {
        "{line} {dataset} {grid}".format(**sample.labels): sample.value
        for family in _scrape(server, "evaluator")
        if family.name.endswith(("clean_accuracy_baseline", "persuasion_accuracy_baseline"))
        for sample in family.samples
    }


def metrics(server):
    """For each service, the names of its samples with those of their labels."""
    _publish_estimates(server)
    found = {}
    for service, path in _HARMLESS_CALLS.items():
        # A counter of requests has no sample before the first one.
        get(server, service, path).raise_for_status()
        names = {}
        for family in _scrape(server, service):
            # The machine decides whether this has samples, and so whether its label shows.
            if family.name == "vlmgauge_gpu_memory_bytes":
                names[family.name] = []
            elif family.name.startswith("vlmgauge_"):
                names |= {it.name: sorted(it.labels) for it in family.samples}
        found[service] = dict(sorted(names.items()))
    return found


def _publish_estimates(server):
    """Only a gate that stopped early has `_estimate` series, so make each run pass for one."""
    for run in get(server, "evaluator", "/v1/runs").json()["runs"]:
        cells = get(server, "evaluator", f"/v1/runs/{run['id']}/cells").json()["cells"]
        publication = {
            "line": "stopped",
            "source_run": run["id"],
            "finished_at": run["created_at"],
            "comparison": {"verdict": "VERDICT_PASS", "estimated": True},
        }
        counts = {"planned": len(cells) + 1, "computed": len(cells)}
        body = {"cells": cells, "provenance": run["provenance"], "counts": counts}
        url = f"{server.http}/v1/runs:import"
        httpx.post(url, json=body | {"publication": publication}, **_HTTP).raise_for_status()


def metric_breaks(pinned, now):
    return [
        f"{service} {name}: had the labels {labels}, and now {present}"
        for service, names in pinned.items()
        for name, labels in names.items()
        if (present := now[service].get(name)) is None or not set(labels) <= set(present)
    ]


def _scrape(server, service):
    text = get(server, service, "/metrics").raise_for_status().text
    return list(text_string_to_metric_families(text))


def get(server, service, path):
    return httpx.get(server.addresses[service]["http"] + path, **_HTTP)
