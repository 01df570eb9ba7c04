"""A folder of links to exactly the files that a checkpoint's digest covers.

Given the checkpoint's own folder, vLLM would read every safetensors file in it.
"""

from pathlib import Path

from vlmgauge.wire.checkpoint_files import ADAPTER_CONFIG, folder_layout
from vlmgauge_services.model.sources import Fetched

_PROCESSOR_FILES = {"processor_config.json", "preprocessor_config.json"}
_MODEL_FILES = {"config.json", "generation_config.json", ADAPTER_CONFIG}
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def link_files(fetched: Fetched, into: Path) -> None:
    layout = folder_layout(fetched.name, fetched.folder, with_code=fetched.remote_code)
    sources = dict.fromkeys(layout.files, fetched.folder)
    if _WEIGHTS in layout.weights:
        # transformers prefers the single file, and vLLM the index.
        sources.pop(_INDEX, None)
    if (folder := fetched.processor_folder) != fetched.folder:
        sources = {name: it for name, it in sources.items() if name not in _PROCESSOR_FILES}
        own = set(folder_layout(fetched.name, folder, with_code=False).settings) - _MODEL_FILES
        sources.update(dict.fromkeys(own, folder))
    for name, source in sources.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).symlink_to(source.absolute() / name)
