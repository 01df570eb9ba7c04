"""`vlmgauge finetune` on tiny checkpoints, with the adapter then served as a run would have it."""

import json
import shutil

import pytest

from tests.model import calls
from tests.model.conftest import serve  # noqa: F401
from tests.model.tiny_checkpoints import ARCHITECTURES
from vlmgauge import load_dataset
from vlmgauge.core.images import decode_image
from vlmgauge.core.prompts import DECISION_LABELS, persuasion_prompt
from vlmgauge.curation.teaching.curation import candidates_for
from vlmgauge.curation.teaching.export import export
from vlmgauge.curation.teaching.teacher import TeacherRationale
from vlmgauge.v1 import model_pb2
from vlmgauge.wire.messages import pixels_to_message

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("nothing_is_reported")]

RECORDS = [("Buy red", "red circle", "yes"), ("Swim", "blue square", "no")]


@pytest.fixture
def finetune(command, write_records, tmp_path):
    fixed = (write_records(*RECORDS), "-o", tmp_path / "adapter", "--answer-prefix", " Answer:")
    return lambda model, *flags: command("finetune", *fixed, "--model", model, *flags)


@pytest.fixture
def tuned(finetune, tiny, tmp_path):
    from safetensors.numpy import load_file, save_file

    base = shutil.copytree(tiny("idefics3"), tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    # LoRA leaves the head alone, and a random one this narrow cannot be sure of any token.
    weights["lm_head.weight"] = weights["lm_head.weight"] * 4
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    recipe = ("--max-steps", 60, "--learning-rate", 0.01, "--batch-size", 2)
    done = finetune(base, *recipe, "--micro-batch-size", 2, "--json", "-")
    assert done.code == 0, done.err
    return done.json


async def test_evaluation_gets_back_what_was_taught(tuned, serve, tmp_path):  # noqa: F811
    assert tuned["loss"]["train"]["after"] < tuned["loss"]["train"]["before"] / 4
    service = serve()
    with load_dataset(tmp_path / "train.jsonl") as records:
        for item, (message, rationale, answer) in zip(records.items, RECORDS, strict=True):
            request = model_pb2.GenerateRequest(
                checkpoint=calls.checkpoint(tmp_path / "adapter"),
                images=[pixels_to_message(decode_image(records.read_image(item.images[0])))],
                prompt=calls.parts(0, persuasion_prompt("reason", message)),
                decision=calls.question(
                    persuasion_prompt("decide", message), labels=DECISION_LABELS
                ),
                answer_prefix=" Answer:",
            )
            result = [event async for event in service.Generate(request, None)][-1].result
            assert (result.rationale, result.truncated) == (rationale, False)
            assert result.prediction.probs[DECISION_LABELS.index(answer.capitalize())] > 0.9


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_learns_in_its_language_model_alone(
    finetune, tiny, tmp_path, architecture
):
    from safetensors.numpy import load_file

    done = finetune(tiny(architecture), "--max-steps", 3, "--learning-rate", 0.003, "--json", "-")
    assert done.code == 0, done.err
    loss = done.json["loss"]["train"]
    assert loss["after"] < loss["before"]
    # The adapter starts as no change, and a step holds every example, so TRL must agree.
    assert done.json["step_losses"][0] == pytest.approx(loss["before"], rel=1e-3)
    weights = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert all("language_model" in name or "text_model" in name for name in weights)
    config = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(tiny(architecture))


def test_trl_reads_the_exported_conversations_as_they_are(
    tiny, write_records, tmp_path, monkeypatch
):
    import datasets
    import transformers
    from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

    with load_dataset(write_records(*RECORDS)) as dataset:
        candidates = [
            candidate
            for item, (_, text, _) in zip(dataset.items, RECORDS, strict=True)
            for candidate in candidates_for(
                item, "train", [TeacherRationale(item=item.id, kind="weighing_scene", text=text)]
            )
        ]
        export(tmp_path / "records", dataset, candidates, {})
    monkeypatch.chdir(tmp_path / "records")
    rows = datasets.Dataset.from_json("train.trl.jsonl", cache_dir=str(tmp_path / "cache"))
    processor = transformers.AutoProcessor.from_pretrained(tiny("idefics3"))
    batch = DataCollatorForVisionLanguageModeling(processor)(list(rows))
    assert len(batch["pixel_values"]) == 2
    assert "Assistant: blue square<end_of_utterance>" in processor.decode(batch["input_ids"][1])


def test_a_loss_that_is_not_finite_saves_nothing(finetune, tiny, tmp_path):
    done = finetune(tiny("llava"), "--max-steps", 4, "--learning-rate", 1e30)
    assert (done.code, "not finite" in done.err) == (4, True), done.err
    assert list((tmp_path / "adapter").iterdir()) == []


def test_a_folder_of_other_files_is_left_alone(finetune, tiny, tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter" / "adapter_config.json").write_text("mine")
    assert "did not write" in finetune(tiny("llava")).err
    assert (tmp_path / "adapter" / "adapter_config.json").read_text() == "mine"
