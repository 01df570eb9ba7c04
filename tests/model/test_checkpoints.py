"""Checkpoints in folders: their digests, their changes, and those that are refused."""

import hashlib
import json
import os
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import dynamic_module_utils

from tests.model.calls import (
    checkpoint,
    edit_json,
    find_prefix,
    generate,
    load,
    picture,
    question,
    resolve,
    score,
)
from tests.model.reference import Reference, assert_agrees
from vlmgauge.core.errors import ModelError, SetupError, StateError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backends.transformers import loading
from vlmgauge_services.model.checkpoints import digests
from vlmgauge_services.model.checkpoints.digests import Digester
from vlmgauge_services.model.checkpoints.sources import fetch

ASK = [picture(0)], question(0, "Which?")


def digest(folder):
    return fetch(Settings(), str(folder)).digest


def overwrite(folder, source):
    """Write through the same inode, and put the old times back, as `cp -p` can."""
    weights = folder / "model.safetensors"
    before = weights.stat()
    with weights.open("r+b") as file:
        file.write((source / "model.safetensors").read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_weights(folder, edit):
    path = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    edit(weights, next(name for name in weights if "lm_head" in name))
    save_file(weights, path)


def test_the_digest_covers_each_file_that_loading_reads_and_no_other(tiny, own_copy):
    folder = own_copy()
    seen = {digest(folder)}
    listing = "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n"
        for path in sorted(folder.iterdir())
    )
    assert seen == {hashlib.sha256(listing.encode()).hexdigest()}, "stored runs depend on this"
    files = list(folder.iterdir())
    (folder / "README.md").write_text("notes")
    (folder / "optimizer.pt").write_text("state")
    assert seen == {digest(folder), digest(tiny("llava"))}
    for path in files:
        path.write_bytes(path.read_bytes() + b" ")
        seen.add(digest(folder))
    assert len(seen) == len(files) + 1


def test_files_are_hashed_once_unless_they_may_have_changed(tiny, own_copy, monkeypatch):
    folder, digester, reads = own_copy(), Digester(), []
    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: reads.append(1) or file_digest(*a))

    def reads_to_digest():
        reads.clear()
        return digester.digest("m", folder, [it.name for it in folder.iterdir()]), len(reads)

    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 10**12)
    first, count = reads_to_digest()
    assert reads_to_digest() == (first, count), "a file this new may change with the same times"
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    reads_to_digest()
    assert reads_to_digest() == (first, 0)
    changed = (folder / "model.safetensors").stat().st_ctime_ns
    while (folder / "model.safetensors").stat().st_ctime_ns == changed:
        overwrite(folder, tiny("llava", seed=1))
    second, count = reads_to_digest()
    assert second != first
    assert count == 1


async def test_a_folder_overwritten_in_place(serve, tiny, own_copy):
    # With nothing kept, a question that is asked again gets the same answer to the last bit.
    folder, servicer = own_copy(), serve(image_cache_bytes=0)
    old = (await load(servicer, checkpoint(folder))).checkpoint
    before = await score(servicer, old, *ASK)

    overwrite(folder, tiny("llava", seed=1))
    assert await score(servicer, old, *ASK) == before
    (fresh,) = await score(servicer, checkpoint(folder), *ASK)
    assert_agrees(fresh, Reference(tiny("llava", seed=1)).log_probs(ASK[0], (0, "Which?")))
    assert fresh != before[0]
    assert (await resolve(servicer, checkpoint(folder))).digest != old.digest
    with pytest.raises(StateError, match="have changed"):
        await score(serve(), old, *ASK)

    shutil.rmtree(folder)
    assert await score(servicer, old, *ASK) == before


async def test_a_folder_overwritten_while_it_loads(serve, tiny, own_copy, monkeypatch):
    folder, network = own_copy(), loading.load_network

    def overwritten(*arguments):
        overwrite(folder, tiny("llava", seed=1))
        return network(*arguments)

    monkeypatch.setattr(loading, "load_network", overwritten)
    with pytest.raises(StateError, match="have changed"):
        await load(serve(), checkpoint(folder))


async def test_shards(serve, tiny, own_copy):
    folder, servicer, reference = own_copy(), serve(), Reference(tiny("llava"))
    (folder / "model.safetensors").unlink()
    reference.network.save_pretrained(folder, max_shard_size="50KB")
    (prediction,) = await score(servicer, checkpoint(folder), *ASK)
    assert_agrees(prediction, reference.log_probs(ASK[0], (0, "Which?")))

    shard = max(folder.glob("*.safetensors"))
    shard.unlink()
    with pytest.raises(ModelError, match=f"lacks {shard.name}"):
        await load(servicer, checkpoint(folder))
    edit_json(folder / "model.safetensors.index.json", weight_map={"w": "../model.safetensors"})
    with pytest.raises(ModelError, match="not a safetensors file beside it"):
        await load(servicer, checkpoint(folder))


def pickle_weights(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def bring_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})


def drop_a_layer(folder):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config={**text, "num_hidden_layers": 1})


FAULTS = {
    "config.json leaves out": drop_a_layer,
    "Pickled weights": pickle_weights,
    "code of its own": bring_code,
    "points to weights": lambda f: edit_json(f / "config.json", transformers_weights="a.bin"),
    "missing, and would be random: lm_head": lambda f: edit_weights(f, dict.pop),
    "not of the shape": lambda f: edit_weights(f, lambda w, k: w.update({k: w[k][:5]})),
    "cannot be loaded": lambda f: os.truncate(f / "model.safetensors", 9000),
    "no config.json": lambda f: (f / "config.json").unlink(),
    "config.json cannot be read": lambda f: (f / "config.json").write_text("{"),
    "not an image-text-to-text": lambda f: (f / "config.json").write_text('{"model_type":"bert"}'),
    "no chat template": lambda f: (f / "chat_template.jinja").unlink(),
    "PEFT adapter": lambda f: (f / "adapter_config.json").write_text("{}"),
    "There is no folder": shutil.rmtree,
}


@pytest.mark.parametrize("message", FAULTS)
async def test_a_broken_checkpoint_is_refused_and_others_go_on(serve, tiny, own_copy, message):
    folder, servicer = own_copy(), serve()
    sound = (await load(servicer, checkpoint(tiny("llava")))).checkpoint
    FAULTS[message](folder)
    with pytest.raises(ModelError, match=message):
        await resolve(servicer, checkpoint(folder))
    assert not (folder / "ran").exists()
    assert (await score(servicer, sound, *ASK))[0].probs


async def test_pickles_load_if_the_operator_allows_them(serve, tiny, own_copy):
    pickle_weights(folder := own_copy())
    servicer = serve(allow_pickles=True)
    assert await score(servicer, checkpoint(folder), *ASK) == await score(
        servicer, checkpoint(tiny("llava")), *ASK
    )


OWN_CODE = """
from transformers import LlavaForConditionalGeneration

class Own(LlavaForConditionalGeneration):
    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(lambda module, inputs, logits: logits * 0)
"""


async def test_own_code_runs_if_allowed_and_is_then_digested(serve, own_copy, monkeypatch):
    folder = own_copy()
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(folder.parent / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    Reference(folder).network.save_pretrained(folder, save_original_format=False)
    (folder / "own.py").write_text(OWN_CODE)
    edit_json(folder / "config.json", auto_map={"AutoModelForImageTextToText": "own.Own"})
    even = pytest.approx([0.25] * 4)
    assert (await score(serve(), checkpoint(folder), *ASK))[0].probs != even
    allowing = serve(allow_remote_code=True)
    assert (await score(allowing, checkpoint(folder), *ASK))[0].probs == even

    before = await resolve(allowing, checkpoint(folder))
    (folder / "own.py").write_text(OWN_CODE + "# changed")
    assert (await resolve(allowing, checkpoint(folder))).digest != before.digest
    edit_json(folder / "config.json", auto_map={"AutoModelForImageTextToText": "a/b--own.Own"})
    with pytest.raises(ModelError, match="code from another repository"):
        await resolve(allowing, checkpoint(folder))


def test_the_memory_estimate_is_that_of_the_loaded_weights(tiny):
    weights = Reference(tiny("llava")).network.parameters()
    size = sum(tensor.nbytes for tensor in weights)
    fetched = fetch(Settings(), str(tiny("llava")))
    assert (fetched.memory_bytes("float32"), fetched.memory_bytes("bfloat16")) == (size, size / 2)


async def test_logits_that_are_not_finite(serve, own_copy):
    folder, servicer = own_copy(), serve()
    edit_weights(folder, lambda weights, head: weights[head][7].fill_(torch.nan))
    (prediction,) = await score(servicer, checkpoint(folder), *ASK)
    assert "not finite" in prediction.error
    assert not prediction.probs
    with pytest.raises(ModelError, match="not finite"):
        await generate(servicer, checkpoint(folder), [], "Why?")
    with pytest.raises(ModelError, match="not finite"):
        await find_prefix(servicer, checkpoint(folder), *ASK)


async def test_bad_dtype_revision_and_device(serve, tiny):
    with pytest.raises(ModelError, match="int8"):
        await load(serve(), checkpoint(tiny("llava"), dtype="int8"))
    with pytest.raises(ModelError, match="no revision"):
        await load(serve(), checkpoint(tiny("llava"), revision="main"))
    with pytest.raises(SetupError, match="VLMGAUGE_DEVICE"):
        await load(serve(device="cuda:99"), checkpoint(tiny("llava")))


async def test_the_record_names_what_can_move_a_probability(serve, own_copy):
    folder = own_copy()
    edit_json(folder / "config.json", attn_implementation="flash_attention_2")
    info = await load(serve(), checkpoint(folder, {"resample": "2"}))
    assert (info.backend, info.device, info.checkpoint.dtype) == ("transformers", "cpu", "float32")
    assert info.checkpoint.processor_options == {"resample": "2"}
    assert info.libraries["image_processor"] == "CLIPImageProcessorPil"
    assert info.libraries["attention"] == "sdpa"
    assert {"scoring", "torch", "transformers", "tokenizers", "pillow"} <= set(info.libraries)


async def test_no_kernel_comes_from_the_hub(serve, tiny, networks, monkeypatch):
    assert os.environ["USE_HUB_KERNELS"] == "NO"
    monkeypatch.delenv("USE_HUB_KERNELS")
    await load(serve(), checkpoint(tiny("llava")))
    assert not networks[-1].use_kernels
