"""sentence-transformers and ONNX Runtime on the CPU, in f32, from text to pooled vectors."""

import functools
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

ONNX_MODEL = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def peers(folder: Path, threads: int) -> list[tuple[str, Callable[[list[str]], object]]]:
    """Each peer once for each size of batch."""
    torch.set_num_threads(threads)
    model = SentenceTransformer(str(folder), device="cpu")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between its turns
    session = onnxruntime.InferenceSession(hf_hub_download(*ONNX_MODEL), options)

    def run_onnx(texts: list[str], batch_size: int) -> None:
        texts = sorted(texts, key=len)
        for first in range(0, len(texts), batch_size):
            batch = model.tokenizer(
                texts[first : first + batch_size], padding=True, return_tensors="np"
            )
            rows = session.run(None, {each.name: batch[each.name] for each in session.get_inputs()})
            (rows[0] * batch["attention_mask"][..., None]).sum(1)

    return [
        *(
            ("sentence_transformers", functools.partial(model.encode, batch_size=size))
            for size in (8, 32)
        ),
        *(("onnx_runtime", functools.partial(run_onnx, batch_size=size)) for size in (1, 8, 32)),
    ]
