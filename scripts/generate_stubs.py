"""Generates the typed stubs from proto/. With --check, fails if the committed ones are stale."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).resolve().parent.parent
STUBS = ROOT / "clients" / "vlmgauge" / "v1"


def generate(folder: Path) -> Path:
    package = folder / "vlmgauge" / "v1"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text('"""Generated from proto/ by `make stubs`."""\n')
    protos = sorted((ROOT / "proto").rglob("*.proto"))
    plugins = ("python", "grpc_python", "mypy", "mypy_grpc")
    contract = package / "contract.binpb"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"--proto_path={ROOT / 'proto'}",
            *(f"--{name}_out={'quiet:' if 'mypy' in name else ''}{folder}" for name in plugins),
            # Python stubs drop the comments, which the OpenAPI description needs.
            f"--descriptor_set_out={contract}",
            "--include_source_info",
            *map(str, protos),
        ],
        check=True,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"},
    )
    for file in FileDescriptorSet.FromString(contract.read_bytes()).file:
        if not file.service:
            for empty_stub in package.glob(f"{Path(file.name).stem}_pb2_grpc.*"):
                empty_stub.unlink()
    return package


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        package = generate(Path(scratch))
        fresh, committed = contents(package), contents(STUBS)
        stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
        if stale and "--check" in sys.argv:
            sys.exit(f"Stale stubs: {', '.join(stale)}. Run `make stubs`.")
        for name in stale:
            if name in fresh:
                shutil.copy(package / name, STUBS / name)
            else:
                (STUBS / name).unlink()


if __name__ == "__main__":
    main()
