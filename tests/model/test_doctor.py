"""`vlmgauge doctor` passes a sound machine, and finds faults that are planted in its kernels."""

import json
import time
from unittest.mock import AsyncMock

import pytest
import torch
from click.testing import CliRunner

from vlmgauge.cli import cli
from vlmgauge.core.errors import ModelError
from vlmgauge_services.model import hardware
from vlmgauge_services.model.backends.transformers.model import TransformersModel
from vlmgauge_services.model.doctor import checks, passes

functional = torch.nn.functional


@pytest.fixture
def doctor(monkeypatch, tmp_path):
    """Gives its exit code, its text, and the checks that failed."""

    def run(*flags, only="Random Idefics3", device="cpu"):
        trials, cases = checks._random_trials, passes.cases
        if only:
            monkeypatch.setattr(
                checks, "_random_trials", lambda *a: [t for t in trials(*a) if t.title == only][-1:]
            )
            monkeypatch.setattr(passes, "cases", lambda count: cases(min(count, 16)))
            # No check rests on the speed, which takes 64 more passes to measure.
            monkeypatch.setattr(passes, "served_pace", AsyncMock(return_value=1.0))
            monkeypatch.setattr(passes, "bare_pace", lambda *_: 1.0)
        # Batches as large as a GPU's.
        monkeypatch.setenv("VLMGAUGE_BATCH_TOKENS", "4096")
        monkeypatch.setenv("VLMGAUGE_DEVICE", device)
        command = ["doctor", "--dtype", "float32", "--json", str(tmp_path / "out.json"), *flags]
        result = CliRunner().invoke(cli, command, standalone_mode=False, catch_exceptions=False)
        found = json.loads((tmp_path / "out.json").read_text())
        assert found["passed"] == (not result.return_value)
        failed = {it["check"] for it in found["findings"] if it["passed"] is False}
        return result.return_value, " ".join(result.stdout.split()), failed

    return run


def test_a_sound_machine_passes_with_no_download(doctor, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    code, text, failed = doctor(only=None)
    assert (code, failed) == (0, set())
    for words in (f"torch {torch.__version__.partition('+')[0]}", "Random Qwen2.5-VL", "cells a"):
        assert words in text
    assert text.endswith("All 9 checks passed.")


def test_a_checkpoint_of_ones_own_is_checked_too(doctor, tiny):
    code, text, _ = doctor("--model", str(tiny("gemma3")), only="none")
    assert code == 0
    assert f"{tiny('gemma3')} on transformers, in float32 ok load" in text
    assert text.endswith("All 5 checks passed.")


def test_a_mistyped_checkpoint_is_bad_input(doctor, tmp_path):
    with pytest.raises(ModelError, match="There is no folder"):
        doctor("--model", str(tmp_path / "absent"))


def attention_that(fault):
    def plant(monkeypatch):
        attend = functional.scaled_dot_product_attention

        def faulty(query, key, value, attn_mask=None, **options):
            output = attend(query, key, value, attn_mask=attn_mask, **options)
            return fault(output, key, attn_mask)

        monkeypatch.setattr(functional, "scaled_dot_product_attention", faulty)

    return plant


def rounding_to_ten_bits(monkeypatch):
    """As TF32 does. A plain pass on the same device is just as wrong."""
    linear = functional.linear

    def coarse(x, *others):
        is_single = x.dtype == torch.float32
        return linear((x.view(torch.int32) & -(2**13)).view(x.dtype) if is_single else x, *others)

    monkeypatch.setattr(functional, "linear", coarse)


def wrong_in_a_large_batch(output, *_):
    """The check at each load has only two rows."""
    return output.roll(1, 0) if len(output) > 2 else output


def wrong_at_one_length(output, key, _):
    return output * 1.1 if key.shape[2] % 32 == 7 else output


def wrong_in_decoding(output, _, mask):
    return output.flip(0) if mask is not None and mask.shape[2] == 1 and len(mask) > 2 else output


def flipping_bits(output, *_):
    return output + (torch.rand(output.shape) < 1e-4)


def missing_kernel(*_):
    raise RuntimeError("no kernel image is available for execution on the device")


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (rounding_to_ten_bits, "parity"),
        (attention_that(wrong_in_a_large_batch), "parity"),
        (attention_that(wrong_at_one_length), "parity"),
        (attention_that(wrong_in_decoding), "replies"),
        (attention_that(flipping_bits), "noise"),
        (attention_that(lambda output, _, mask: output if mask is None else -output), "load"),
        (attention_that(lambda output, *_: output * torch.nan), "served passes"),
        (attention_that(missing_kernel), "load"),
    ],
)
def test_a_planted_fault_is_found(doctor, monkeypatch, plant, check):
    torch.manual_seed(0)
    plant(monkeypatch)
    code, text, failed = doctor()
    assert code == 4
    assert check in failed
    assert text.endswith("checks failed. Do not rely on this machine's results.")


@pytest.mark.parametrize(
    ("fault", "check"), [(wrong_in_a_large_batch, "parity"), (wrong_in_decoding, "replies")]
)
def test_batches_are_tried_on_a_device_that_outruns_preprocessing(
    doctor, monkeypatch, fault, check
):
    prompt = TransformersModel._prompt

    def slowly(*given):
        time.sleep(0.1)
        return prompt(*given)

    monkeypatch.setattr(TransformersModel, "_prompt", slowly)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    attention_that(fault)(monkeypatch)
    assert check in doctor()[2]


def test_a_driver_that_torch_cannot_use_fails(doctor, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "nvidia_driver", lambda: "470.1")
    code, _, failed = doctor(device="auto", only="none")
    assert (code, failed) == (4, {"driver"})


def test_a_device_that_is_not_there_fails(doctor):
    code, text, failed = doctor(device="cuda:99")
    assert (code, failed) == (4, {"device"})
    assert "VLMGAUGE_DEVICE='cuda:99' cannot be used" in text
