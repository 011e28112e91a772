"""The tensor `logits` of a safetensors file, mapped into memory."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from . import limits

_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


def _mapped(path: Path) -> Any:
    if not path.is_file():
        raise ValueError("not a regular file, so it cannot be mapped into memory")
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > limits.HEADER_BYTES:
            limit = f"the limit of {limits.HEADER_BYTES >> 20} MiB"
            raise ValueError(f"not a safetensors file, or its header is longer than {limit}")
        # safetensors checks the whole file. Its own arrays would be copies.
        with safe_open(path, "numpy"):
            entry = json.loads(file.read(length)).get("logits")
    if entry is None:
        raise ValueError("there is no tensor named logits")
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"the tensor's dtype is {entry['dtype']}; expected F32, F16 or BF16")
    if len(entry["shape"]) != 2 or entry["shape"][1] == 0:
        raise ValueError("the tensor's shape is not [tokens, vocabulary]")
    begin, end = entry["data_offsets"]
    data = np.asarray(np.memmap(path, mode="r"))[8 + length :][begin:end]
    return data.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])


def logits_in(path: str) -> Any:
    """[tokens, vocabulary]"""
    try:
        return _mapped(Path(path))
    except SafetensorError as fault:
        raise ValueError(f"{path}: is truncated, or not a safetensors file: {fault}") from None
    except ValueError as fault:
        raise ValueError(f"{path}: {fault}") from None
