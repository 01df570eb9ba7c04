"""Folders laid out as checkpoints, for tests that move files and load no weights."""


def write_stand_in(folder, weights=b"weights"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(weights)
    return folder
