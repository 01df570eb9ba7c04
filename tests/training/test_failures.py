"""`vlmgauge failures`: a run's broken cells, as data that `finetune` and TRL read."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import vlmgauge
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import picture, write_dataset
from vlmgauge.core.pixels import pixel_digest
from vlmgauge.core.trained_on import TrainedOn
from vlmgauge.curation.files import native_fields

GRID = {"corruptions": "gaussian_noise,fog+contrast,blank", "severities": [1, 5], "seed": 3}


@pytest.fixture
def shaky(tmp_path):
    return write_checkpoint(tmp_path / "shaky", skill=1)


def rows(path):
    return list(map(json.loads, path.read_text().splitlines()))


def right_cells(client, run_id):
    return {
        (cell.item, cell.corruption or "", cell.severity): np.argmax(cell.probs) == cell.answer
        for cell in client.predictions(run_id).cells
        if cell.corruption != "blank"
    }


def exported(folder, name="grpo.trl.jsonl"):
    return {(row["id"], row["corruption"], row["severity"]): row for row in rows(folder / name)}


def test_a_run_s_broken_cells_come_with_the_very_pixels_that_it_showed(
    served, shaky, questions, command, tmp_path
):
    run, folder = served.client.run(shaky, questions, max_side=36, **GRID), tmp_path / "out"
    right = right_cells(served.client, run.id)
    broken = {key for key in right if not right[key] and right[key[0], "", 0]}
    done = command("failures", run.id, "-o", folder, "--server", served.addresses["evaluator"])
    assert done.code == 0, done.err
    assert f"Wrote {len(broken)} cells of {len({key[0] for key in broken})} items" in done.err
    assert 3 < len(broken) < sum(not one for one in right.values())
    assert exported(folder).keys() == exported(folder, "sft.trl.jsonl").keys() == broken

    for (item, corruption, severity), row in exported(folder).items():
        clean = questions.parent / f"{item[1:]}.png"
        shown = vlmgauge.Client().corrupt(clean, corruption, severity, seed=3, max_side=36)
        assert np.array_equal(Image.open(folder / row["images"][0]), shown)
        assert (folder / row["clean_image"]).read_bytes() == clean.read_bytes()
        assert row["answers"] == ["right"]
    asked = {parts[-1] for _, _, parts in served.backend.questions}
    for (item, *_), row in exported(folder, "sft.trl.jsonl").items():
        assert row["prompt"][0]["content"][-1]["text"] in asked
        assert row["completion"][0]["content"][0]["text"] == "ABCD"[int(item[1:]) % 4]

    with vlmgauge.load_dataset(folder / "items.jsonl") as again:
        variants = {
            (item.id, one.name, one.severity): one.images[0].sha256
            for item in again.items
            for one in item.variants
        }
    names = {"gaussian_noise": "saved_gaussian_noise", "fog+contrast": "saved_fog__contrast"}
    assert variants == {
        (item, names[name], level): pixel_digest(np.asarray(Image.open(folder / row["images"][0])))
        for (item, name, level), row in exported(folder).items()
    }
    with vlmgauge.load_dataset(questions) as whole:
        (warning,) = TrainedOn.of(again.items).warnings(whole.items, {})
    assert f"held {len(again.items)} of these 6 items" in warning


def test_a_gate_s_cells_broke_against_its_baseline(served, shaky, questions, tmp_path):
    client, other = served.client, write_checkpoint(tmp_path / "other", skill=1, seed=1)
    gate = client.wait(client.create_gate(other, shaky, questions, **GRID).id)
    before, after = (right_cells(client, run) for run in (gate.baseline_run, gate.id))
    client.export_failures(gate.id, tmp_path / "broke")
    broken = {key for key in after if before[key] and not after[key]}
    assert exported(tmp_path / "broke").keys() == broken
    assert any(corruption == "" for _, corruption, _ in broken)

    client.delete_run(gate.baseline_run)
    with pytest.raises(vlmgauge.InputError, match="baseline is no longer stored"):
        client.export_failures(gate.id, tmp_path / "wrong")
    written = client.export_failures(gate.id, tmp_path / "wrong", wrong=True)
    assert exported(tmp_path / "wrong").keys() == {key for key in after if not after[key]}
    assert written.cells > len(broken)


def test_real_photos_keep_their_names_and_several_images_their_places(served, tmp_path):
    changes = {
        "image": None,
        "images": ["a.png", "b.png"],
        "question": "Is <image 2> like <image 1>?",
        "variants": [{"name": "night", "images": ["c.png", "d.png"]}],
    }
    questions = write_dataset(tmp_path / "data", 1, {0: changes})
    for number, name in enumerate("abcd"):
        picture(10 + number).save(questions.parent / f"{name}.png")
    wrong = write_checkpoint(tmp_path / "wrong", skill=-9)
    run = served.client.run(wrong, questions, corruptions="night")
    served.client.export_failures(run.id, tmp_path / "out", wrong=True)
    for name in ("sft.trl.jsonl", "grpo.trl.jsonl"):
        row = exported(tmp_path / "out", name)["q0", "night", 1]
        assert [(tmp_path / "out" / path).read_bytes() for path in row["images"]] == [
            (questions.parent / f"{name}.png").read_bytes() for name in "dc"
        ]
    with (
        vlmgauge.load_dataset(questions) as first,
        vlmgauge.load_dataset(tmp_path / "out" / "items.jsonl") as again,
    ):
        assert again.items == first.items


@pytest.mark.parametrize(
    "fields",
    [
        {"question": "Which?", "options": ["B", "A"], "answer": "(A)", "hint": "h", "system": "s"},
        {"question": "Is it red?", "answer": "no", "category": "c"},
        {"question": "How many?", "answers": ["2", "two", "2"]},
        {"message": "Swim", "answer": "no"},
    ],
)
def test_every_kind_of_item_is_read_back_as_it_was(fields, tmp_path):
    picture(0).save(tmp_path / "0.png")

    def read(fields):
        (tmp_path / "one.jsonl").write_text(json.dumps({"id": "a", "image": "0.png", **fields}))
        with vlmgauge.load_dataset(tmp_path / "one.jsonl") as dataset:
            return dataset.items[0]

    assert read(native_fields(read(fields))) == read(fields)


def test_an_export_can_be_run_and_exported_again(served, questions, tmp_path):
    client, wrong = served.client, write_checkpoint(tmp_path / "wrong", skill=-9)
    for name, corruptions in (("first", "fog"), ("second", "fog,saved_fog")):
        run = client.run(wrong, questions, corruptions=corruptions, severities=[3])
        client.export_failures(run.id, tmp_path / name, wrong=True)
        questions = tmp_path / name / "items.jsonl"
    with vlmgauge.load_dataset(questions) as again:
        assert [one.name for one in again.items[0].variants] == ["saved_fog", "saved_saved_fog"]


def test_what_cannot_be_exported_is_refused(served, shaky, questions, tmp_path):
    client, folder = served.client, tmp_path / "out"

    def refusal(run):
        with pytest.raises(vlmgauge.VlmgaugeError) as raised:
            client.export_failures(run.id, folder)
        return str(raised.value)

    assert "No cell broke" in refusal(client.run(shaky, questions, corruptions="none"))
    bare = write_dataset(tmp_path / "bare", 2, {n: {"answer": None} for n in (0, 1)})
    assert "no answers" in refusal(client.run(shaky, bare, corruptions="fog", unlabelled=True))
    run = client.run(shaky, questions, **GRID)
    cells = client.predictions(run.id)
    assert "imported without" in refusal(client.import_run(replace(cells, provenance=None)))
    assert not folder.exists()
    client.export_failures(run.id, folder)
    assert "exists already" in refusal(run)


def test_pixels_that_cannot_be_made_again_are_never_passed_off(
    served, shaky, questions, plugin, tmp_path
):
    source = '@vlmgauge.corruption("dim")\ndef dim(image, severity, rng): return image // {}'
    plugin(source.format("(1 + severity)"))
    run = served.client.run(shaky, questions, corruptions="dim")
    plugin(source.format(2))
    with pytest.raises(vlmgauge.StateError, match="plug-in that adds dim has changed"):
        served.client.export_failures(run.id, tmp_path / "out")
    assert not (tmp_path / "out" / "items.jsonl").exists()


@pytest.mark.system
@pytest.mark.usefixtures("nothing_is_reported")
def test_finetune_and_trl_train_on_them_and_the_gate_warns(
    questions, tiny, command, tmp_path, monkeypatch
):
    import datasets
    from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

    from vlmgauge.integrations.trl import Rewards

    base, grid = tiny("idefics3", answers=True), {"corruptions": "fog", "severities": [5]}
    before = vlmgauge.evaluate(base, questions, progress=False, **grid)
    written = before.export_failures(tmp_path / "out", wrong=True)
    monkeypatch.chdir(tmp_path / "out")
    done = command("finetune", "items.jsonl", "--model", base, "-o", "tuned", "--json", "-")
    assert done.code == 0, done.err
    assert done.json["examples"] == written.items + sum(
        row["severity"] > 0 for row in exported(tmp_path / "out").values()
    )
    after = vlmgauge.evaluate(tmp_path / "out" / "tuned", questions, progress=False, **grid)
    said = f"The checkpoint's training data held {written.items} of these 6 items"
    assert any(said in text for text in vlmgauge.compare(before, after).warnings)

    def read(name):
        return datasets.Dataset.from_json(name, cache_dir=str(tmp_path / "cache"))

    common = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": "none"}
    common |= {"output_dir": "scratch", "save_strategy": "no", "per_device_train_batch_size": 2}
    trainer = SFTTrainer(str(base), SFTConfig(**common), train_dataset=read("sft.trl.jsonl"))
    assert trainer.train().training_loss > 0
    with Rewards(judges={"consistency": "none", "groundedness": "none"}) as rewards:
        args = GRPOConfig(**common, num_generations=2, max_completion_length=1, logging_steps=1)
        trainer = GRPOTrainer(str(base), rewards.all, args, train_dataset=read("grpo.trl.jsonl"))
        trainer.train()
    assert trainer.state.log_history[0]["rewards/reply_format/mean"] == 0
