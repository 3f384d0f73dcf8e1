"""A tree of tensors and plain data as `<name>.safetensors` beside `<name>.json`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from rollcast.errors import describe
from rollcast.storage.files import damaged, digest, read_manifest, write_manifest
from rollcast.storage.state import State


def write_state(folder: Path, name: str, state: Mapping[str, Any]) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def set_aside(value: Any, key: str) -> Any:
        if isinstance(value, torch.Tensor):
            tensors[key] = value.detach().to("cpu", copy=True).contiguous()
            return {"$tensor": key}
        if isinstance(value, np.ndarray):
            view = torch.from_numpy(np.require(value, requirements=["C", "W"]))
            is_repeated = any(view.data_ptr() == other.data_ptr() for other in tensors.values())
            tensors[key] = view.clone() if is_repeated else view  # safetensors refuses those
            return {"$array": key}
        if isinstance(value, Mapping):
            return {k: set_aside(v, f"{key}/{k}") for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [set_aside(v, f"{key}/{i}") for i, v in enumerate(value)]
        return value

    tree = set_aside(state, name)
    folder.mkdir(parents=True, exist_ok=True)
    _write_tensors(path := folder / f"{name}.safetensors", tensors)
    # The manifest goes last and names the weights, so half a pair never loads.
    write_manifest(folder, name, {"sha256": digest(path), "state": tree})


def _write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    """With no copy in memory, since a checkpoint holds every image of a run."""
    path.touch()
    usual = path.stat().st_mode  # the library's file would be for its owner alone
    try:
        safetensors.torch.save_file(tensors, path)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(usual)


def read_state(folder: Path, name: str) -> State:
    """What `write_state` wrote, with every tensor on the CPU."""
    manifest = read_manifest(folder, name)
    path = folder / f"{name}.safetensors"
    try:
        content = path.read_bytes()
    except OSError as error:
        raise damaged(path, describe(error)) from None
    if hashlib.sha256(content).hexdigest() != manifest.get("sha256"):
        raise damaged(path, f"it does not match the checksum in {name}.json")
    tensors = safetensors.torch.load(content)

    def put_back(value: Any) -> Any:
        match value:
            case {"$tensor": key}:
                return tensors[key].clone()
            case {"$array": key}:
                return tensors[key].numpy()
            case dict():
                return {k: put_back(v) for k, v in value.items()}
            case list():
                return [put_back(v) for v in value]
        return value

    return put_back(manifest["state"])
