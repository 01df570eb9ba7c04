"""What bentofile.yaml builds and `bentoml serve` loads."""

import os
import sys
from pathlib import Path

import bentoml

# A Bento runs the code that it was built with, whatever release is installed beside it.
_SOURCES = [str(Path(__file__).parents[1] / folder) for folder in ("clients", "services")]
sys.path[:0] = _SOURCES
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*_SOURCES, os.environ.get("PYTHONPATH")]))

from vlmgauge_services.hosting.packaged import BentoArguments, packaged_service  # noqa: E402

_arguments = bentoml.use_arguments(BentoArguments)
_extras = " ".join(f"--extra {extra.strip()}" for extra in _arguments.extras.split(","))
_image = (
    bentoml.images.Image(lock_python_packages=False)
    .build_include("pyproject.toml", "uv.lock", "README.md", "clients", "services")
    .python_packages("bentoml")
    # The versions that were tested, and the lock's choice of an OpenCV that needs no libGL.
    .run(f"uv --directory src sync --frozen --active --no-dev --no-editable {_extras}")
)
service = packaged_service(_arguments, _image)
