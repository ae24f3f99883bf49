"""Checkpoints of several safetensors files, which a JSON index lists."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ._safetensors import FilePath, blaming


class Index(NamedTuple):
    """`shards` has the names of the tensors that each file must hold."""

    shards: dict[Path, set[str]]
    metadata: dict[str, Any]


def read_index(path: FilePath) -> Index:
    import json

    file = Path(os.fsdecode(path))
    with blaming(path):
        try:
            fields = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"it is cut short, or is not JSON ({error})") from None
        places, metadata = fields.get("weight_map"), fields.get("metadata")
        if not isinstance(places, dict) or not all(type(each) is str for each in places.values()):
            raise ValueError(
                "it is JSON, which json.load opens, and has no 'weight_map' from tensors to "
                "files, as a checkpoint's index has"
            )
        paths = {name: _beside(file, name) for name in dict.fromkeys(places.values())}
    shards: dict[Path, set[str]] = {}
    for tensor, name in places.items():
        shards.setdefault(paths[name], set()).add(tensor)
    for shard in shards:
        if not shard.is_file():
            raise FileNotFoundError(f"{file} needs the file {shard}, which is missing")
    return Index(shards, metadata if isinstance(metadata, dict) else {})


def _beside(index: Path, name: str) -> Path:
    """A shard's path. An index is a stranger's file, and must not reach any other."""
    folder, shard = index.parent.resolve(), index.parent / name
    if not Path(name).anchor and ".." not in Path(name).parts:
        real, store = Path(os.path.realpath(shard)), _linked_folder(index)
        # A download cache holds the index and its shards as links into one other folder.
        is_cached = store and not store.is_relative_to(folder) and store == _linked_folder(shard)
        if real.is_relative_to(folder) or is_cached:
            return shard
    raise ValueError(f"its shard {name!r} leads outside its folder")


def _linked_folder(path: Path) -> Path | None:
    if not path.is_symlink():
        return None
    return Path(os.path.realpath(path.parent / path.readlink().parent))
