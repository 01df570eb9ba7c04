"""Checkpoints by hub name, against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from tests.model.calls import checkpoint, load, picture, question, resolve, score
from vlmgauge.errors import ModelError

NAME, COMMIT = "team/tiny", "c0" * 20
UNWANTED = ("onnx/model.onnx", "onnx/config.json", "pytorch_model.bin", "consolidated.safetensors")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append((path, self.headers["User-Agent"]))
        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b"{}"
        if NAME not in path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif not {"main", COMMIT} & set(path.split("/")):
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in hub.files]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = hub.files[path.split("/", 5)[5]]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.files = {path.name: path.read_bytes() for path in tiny("llava").iterdir()}
        server.files.update(dict.fromkeys(UNWANTED, b"unwanted"))
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def test_downloads_what_loading_needs_and_no_more(serve, tiny, hub):
    servicer = serve()
    resolved = await resolve(servicer, checkpoint(NAME))
    assert resolved.revision == COMMIT
    assert resolved.digest == (await resolve(servicer, checkpoint(tiny("llava")))).digest
    assert not [path for path, _ in hub.requests if path.endswith(UNWANTED)]
    assert not [agent for _, agent in hub.requests if "torch" in agent], "telemetry is on"

    hub.requests.clear()
    assert (await score(serve(), resolved, [picture(0)], question(0, "Which?")))[0].probs
    assert not hub.requests


async def test_a_cached_checkpoint_works_when_the_hub_is_down(serve, hub):
    online = await resolve(serve(), checkpoint(NAME))
    hub.shutdown()
    hub.server_close()
    assert (await load(serve(), checkpoint(NAME))).checkpoint == online
    with pytest.raises(ModelError, match="hub did not supply"):
        await load(serve(), checkpoint("team/other"))


async def test_a_new_replica_downloads_the_pinned_commit(serve, hub, tmp_path, monkeypatch):
    resolved = await resolve(serve(), checkpoint(NAME))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    assert (await load(serve(), resolved)).checkpoint == resolved


async def test_unknown_names_and_revisions(serve, hub):
    with pytest.raises(ModelError, match=r"team/absent is not a folder.*no such model"):
        await load(serve(), checkpoint("team/absent"))
    with pytest.raises(ModelError, match="no revision 'v9'"):
        await load(serve(), checkpoint(NAME, revision="v9"))
    assert len(hub.requests) == 2
