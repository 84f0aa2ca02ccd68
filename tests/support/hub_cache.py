"""Lays checkpoints out as huggingface_hub does."""

import hashlib
import shutil
from pathlib import Path


def cache_model(
    cache: Path, checkpoint: Path, id: str = "owner/tiny", *, shares_blobs: bool = False
) -> Path:
    """Gives the snapshot. With `shares_blobs`, the weights are in the store that models share."""
    cached = cache / f"models--{id.replace('/', '--')}"
    snapshot = cached / "snapshots" / ("0f" * 20)
    snapshot.mkdir(parents=True)
    for blob in list(shutil.copytree(checkpoint, cached / "blobs").iterdir()):
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
        if shares_blobs and blob.suffix == ".safetensors":
            digest = hashlib.sha256(blob.read_bytes()).hexdigest()
            (cache / "blobs" / digest[:2]).mkdir(parents=True, exist_ok=True)
            (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
            blob.rename(cache / "blobs" / digest[:2] / digest)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(snapshot.name)
    return snapshot
