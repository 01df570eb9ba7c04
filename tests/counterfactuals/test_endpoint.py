import base64
import io
import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from tests.counterfactuals.scene import BALL, RATIONALE, is_red, lawn
from vlmgauge.core.edits import region_mask
from vlmgauge.core.errors import AccessError, InputError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.helpers.calls import EditingCalls
from vlmgauge_services.model.helpers.pool import HelperPool


def as_reply(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).resize((256, 256), Image.Resampling.NEAREST).save(file, "PNG")
    return 200, {"data": [{"b64_json": base64.b64encode(file.getvalue()).decode()}]}


def obedient(pixels, prompt):
    """Like a real model, it answers at a size of its own, and moves every pixel a little."""
    redrawn = pixels + 3
    if "a red ball" in prompt:
        redrawn[is_red(pixels)] = (30, 150, 30)
    else:
        height, width = pixels.shape[:2]
        redrawn[height // 4 : -height // 4, width // 4 : -width // 4] = (30, 30, 150)
    return as_reply(redrawn)


class ImageEdits(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in message_from_bytes(head + body, policy=policy.HTTP).iter_parts()
        }
        pixels = np.asarray(Image.open(io.BytesIO(form.pop("image"))))
        fields = {name: value.decode() for name, value in form.items()}
        self.server.calls.append((self.path, fields))
        status, reply = self.server.answer(pixels, fields["prompt"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), ImageEdits) as server:
        server.calls, server.answer = [], obedient
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def make(opened, mock, **spec):
    editor = await opened(kind="endpoint", model=f"{mock.url}#painter", **spec)
    return await editor.make(lawn(), "Play", RATIONALE, True, 0)


async def test_only_the_changed_part_of_an_endpoints_image_is_kept(opened, mock):
    made = await make(opened, mock, options={"quality": "low"})
    assert made.outcome.covered
    assert not is_red(made.edited).any()
    edit, control = (
        region_mask(region, 96, 128)
        for region in (made.outcome.region, made.outcome.control_region)
    )
    assert edit[BALL].all()
    assert edit.mean() < 0.2
    assert not (edit & control).any()
    assert np.array_equal(made.edited[~edit], lawn()[~edit])
    assert np.array_equal(made.control[~control], lawn()[~control])
    assert made.control[control][:, 2].mean() > 100
    fields = {"model": "painter", "prompt": made.outcome.plan.instruction, "quality": "low"}
    assert mock.calls[0] == ("/v1/images/edits", fields)


async def test_a_control_that_changed_nothing_is_no_control(opened, mock):
    mock.answer = lambda pixels, prompt: (
        obedient(pixels, prompt) if "ball" in prompt else as_reply(pixels)
    )
    made = await make(opened, mock)
    assert (made.outcome.covered, made.control) == (True, None)
    assert "as it was" in made.outcome.no_control_reason


@pytest.mark.parametrize(
    ("reply", "words", "transient"),
    [
        (as_reply(lawn()), "left the image as it was", False),
        (as_reply(lawn() * 0), "changed the whole image", False),
        ((200, {"data": [{"url": "/elsewhere.png"}]}), "response_format=b64_json", True),
        ((200, {"data": []}), "no image", True),
        ((200, {"data": [{"b64_json": "bm90IGFuIGltYWdl"}]}), "bad image", True),
        ((200, "nonsense"), "no JSON object", True),
        ((400, {"error": {"message": "Against policy"}}), "Against policy", True),
        ((401, {}), "wants a key", True),
    ],
)
async def test_a_useless_reply_costs_coverage(opened, mock, reply, words, transient):
    mock.answer = lambda pixels, prompt: reply
    outcome = (await make(opened, mock)).outcome
    assert (outcome.failed_stage, outcome.transient) == ("edit", transient)
    assert words in outcome.reason
    assert len(mock.calls) == 1


async def test_edits_are_cached_only_under_a_revision(opened, mock):
    names = ("painter", "painter@1", "painter@2")
    editors = [await opened(kind="endpoint", model=f"{mock.url}#{name}") for name in names]
    assert [editor.cacheable for editor in editors] == [False, True, True]
    assert len({editor.identity["editor"] for editor in editors}) == 3


async def test_a_bad_set_up_is_refused_before_any_call(opened, services, mock):
    with pytest.raises(InputError, match="may not set prompt"):
        await make(opened, mock, options={"prompt": "Anything"})
    services.editing = EditingCalls(Settings(), HelperPool(Settings()))
    with pytest.raises(AccessError, match="VLMGAUGE_ENDPOINTS"):
        await make(opened, mock)
    assert mock.calls == []
