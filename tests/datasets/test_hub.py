"""The hub reader, with the two calls that would reach the hub replaced."""

import huggingface_hub
import pytest
from huggingface_hub.hf_api import DatasetInfo

from tests.datasets.samples import native, png, read, refusal, write_parquet


@pytest.fixture
def hub(tmp_path, monkeypatch):
    class Hub:
        def __init__(self):
            self.revisions, self.configs, self.downloads, self.image = {}, None, [], png()

        def info(self, name, *, revision=None, timeout):
            if revision not in self.revisions:
                raise OSError("404 Not Found")
            siblings = [{"rfilename": file} for file in self.revisions[revision]]
            card = {"configs": self.configs} if self.configs and not revision else None
            return DatasetInfo(id=name, sha="abc", siblings=siblings, cardData=card)

        def download(self, name, file, *, repo_type, revision):
            assert (name, repo_type, revision) == ("lab/set", "dataset", "abc")
            self.downloads.append(file)
            return str(write_parquet(tmp_path / "cache" / file, [native(file, image=self.image)]))

    fake = Hub()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "dataset_info", fake.info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.download)
    return fake


def test_only_the_chosen_subset_and_split_are_downloaded(hub):
    shards = ["en/dev-00000-of-00002.parquet", "en/dev-00001-of-00002.parquet"]
    hub.revisions[None] = [*shards, "en/test-0.parquet", "cn/dev-0.parquet", "README.md"]
    hub.configs = [
        {
            "config_name": name,
            "data_files": [{"split": s, "path": f"{folder}/{s}-*"} for s in ("dev", "test")],
        }
        for name, folder in (("english", "en"), ("chinese", "cn"))
    ]
    assert "--subset: 'english', 'chinese'" in refusal("lab/set")
    assert "--hub-split: 'dev', 'test'" in refusal("lab/set", subset="english")
    dataset = read("lab/set", subset="english", hub_split="dev")
    assert [item.id for item in dataset.items] == hub.downloads == shards
    assert dataset.name == "lab/set"


def test_a_repository_without_parquet_uses_the_hubs_conversion(hub):
    hub.revisions = {None: ["set.csv"], "refs/convert/parquet": ["default/test/0000.parquet"]}
    assert len(read("hf://datasets/lab/set").items) == 1
    hub.revisions["refs/convert/parquet"] = ["default/partial-test/0000.parquet"]
    assert "only a part" in refusal("lab/set")


def test_a_hub_file_cannot_name_a_local_one(hub, tmp_path):
    (tmp_path / "private.png").write_bytes(png())
    hub.revisions[None], hub.image = ["set.parquet"], str(tmp_path / "private.png")
    assert "came with the dataset" in refusal("lab/set")


def test_a_mistyped_path_does_not_go_to_the_hub(hub, tmp_path):
    (tmp_path / "data").mkdir()
    for source in ("data/typo", "lab/set.tsv", "typo", ""):
        assert "There is no file or folder" in refusal(source)
    assert "Hugging Face Hub: 404 Not Found" in refusal("lab/set")
