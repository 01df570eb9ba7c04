import numpy as np
import pytest
import torch
import transformers

from vlmgauge.core.errors import InputError, ModelError, StateError
from vlmgauge.core.settings import Settings
from vlmgauge.v1.instruments_pb2 import ClassifyRequest, EmbedRequest, EntailRequest, Instrument
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.model.helpers.calls import InstrumentCalls
from vlmgauge_services.model.helpers.pool import HelperPool

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "dog", "[", "]", "sep"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.5}
TEXT = SMALL | {"vocab_size": len(WORDS), "max_position_embeddings": 24}
VISION = SMALL | {"image_size": 16, "patch_size": 8}


def tokenizer():
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return Instrument(name=str(folder))


def classifier(labels=("neutral", "ENTAILMENT"), seed=0):
    torch.manual_seed(seed)
    config = transformers.BertConfig(**TEXT, id2label=dict(enumerate(labels)))
    return transformers.BertForSequenceClassification(config).eval()


@pytest.fixture
async def calls():
    settings = Settings(device="cpu")
    helpers = HelperPool(settings)
    yield InstrumentCalls(settings, helpers)
    await helpers.close()


async def entail(calls, model, premise):
    request = EntailRequest(model=model, premise=premise, hypotheses=["a cat", "a dog a dog"])
    return await calls.entail(request)


async def test_entailment_is_the_label_of_that_name(calls, tmp_path):
    network = classifier()
    response = await entail(calls, save(tmp_path, network, tokenizer()), "a dog [SEP]")
    inputs = tokenizer()("a dog [ sep ]", "a cat", return_tensors="pt")
    expected = network(**inputs).logits.softmax(-1)[0, 1].item()
    assert response.entailments[0].windows == pytest.approx([expected], abs=1e-5)


async def test_a_classifier_gives_each_label_and_reads_a_long_text_whole(calls, tmp_path):
    network = classifier(("NEGATIVE", "POSITIVE"))
    model = save(tmp_path, network, tokenizer())

    async def positive(text):
        response = await calls.classify(ClassifyRequest(model=model, text=text))
        return response.probabilities["POSITIVE"]

    expected = network(**tokenizer()("a dog", return_tensors="pt")).logits.softmax(-1)[0, 1]
    assert await positive("a dog") == pytest.approx(expected.item(), abs=1e-5)
    assert await positive("a " * 60 + "dog") != await positive("a " * 60 + "cat")


async def test_no_word_of_a_long_premise_is_lost(calls, tmp_path):
    model = save(tmp_path, classifier(), tokenizer())
    plain = (await entail(calls, model, "a " * 40)).entailments[0].windows
    assert len(plain) > 1
    for at in (0, 19, 20, 39):
        marked = await entail(calls, model, "a " * at + "dog " + "a " * (39 - at))
        assert marked.entailments[0].windows != plain


async def test_a_pinned_model_never_answers_with_other_weights(calls, tmp_path):
    model = save(tmp_path, classifier(), tokenizer())
    first = await entail(calls, model, "a cat")
    save(tmp_path, classifier(seed=1))
    assert await entail(calls, first.model, "a cat") == first
    assert (await entail(calls, model, "a cat")).entailments != first.entailments
    with pytest.raises(StateError):
        await entail(calls, Instrument(name=model.name, digest="0" * 64), "a cat")


async def test_models_of_the_wrong_kind_are_refused(calls, tmp_path):
    with pytest.raises(ModelError, match="not an entailment model"):
        await entail(calls, save(tmp_path / "a", classifier(("good", "bad")), tokenizer()), "a")
    with pytest.raises(ModelError, match="would be random"):
        await entail(calls, save(tmp_path / "b", classifier().bert, tokenizer()), "a")


async def test_text_embeddings_do_not_depend_on_their_batch(calls, tmp_path):
    model = save(tmp_path, classifier().bert, tokenizer())
    together = await calls.embed(EmbedRequest(model=model, texts=["a cat", "a dog " * 30]))
    alone = await calls.embed(EmbedRequest(model=model, texts=["a cat"]))
    assert together.texts[0].values == pytest.approx(list(alone.texts[0].values), abs=1e-5)
    assert np.linalg.norm(together.texts[1].values) == pytest.approx(1)
    image = pixels_to_message(np.zeros((3, 3, 3), np.uint8))
    with pytest.raises(InputError, match="no images"):
        await calls.embed(EmbedRequest(model=model, images=[image]))


async def test_images_and_texts_share_a_space(calls, tmp_path):
    config = transformers.SiglipConfig(text_config=TEXT, vision_config=VISION)
    network = transformers.SiglipModel(config).eval()
    processor = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    model = save(tmp_path, network, tokenizer(), processor)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
    request = EmbedRequest(model=model, images=[pixels_to_message(pixels)], texts=["a cat"])
    response = await calls.embed(request)
    words = tokenizer()(["a cat"], padding="max_length", max_length=24, return_tensors="pt")
    expected = network(**words, **processor([pixels], return_tensors="pt"))
    assert response.images[0].values == pytest.approx(expected.image_embeds[0].tolist(), abs=1e-5)
    assert response.texts[0].values == pytest.approx(expected.text_embeds[0].tolist(), abs=1e-5)
