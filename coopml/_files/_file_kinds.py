"""Telling from its first bytes what a file is, to say so when `load` is given the wrong one."""

import errno
import os
import re
from pathlib import Path

from ._safetensors import FilePath

# A header's length, and then its JSON. The length may begin like any other kind of file.
_SAFETENSORS = rb".{4}\0{4}\{"
_JSON = rb"(\xef\xbb\xbf)?\s*\{[^\0]*\Z"
_PYTORCH = "a PyTorch file; open it with torch.load, and give its tensors to coopml.asarray"
_OTHERS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"\s*<(?i:!doctype html|html)": "a web page; download the file that the page is about",
    rb"\x93NUMPY": "a NumPy .npy file; open it with numpy.load",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "a NumPy .npz archive; open it with numpy.load",
    rb"PK\x03\x04.{26}[^\0]*/data(\.pkl|/0)": _PYTORCH,
    rb"PK\x03\x04": "a zip archive; unpack it, or open it with the library that wrote it",
    rb"\x1f\x8b\x08|.{257}ustar": "a gzip or tar archive; unpack it first",
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\nl\xfc": _PYTORCH,  # before it used zip
    rb"\x80[\x02-\x05]": "a pickle; if you trust it, open it with pickle.load or joblib.load",
    rb"GGUF": "a GGUF file; open it with coopml.llm.load",
    rb"\x89HDF": "an HDF5 file; open it with h5py or Keras",
    rb"\x08.[\x12\x1a\x22\x28\x32\x3a\x42]": "an ONNX model; open it with coopml.onnx.load",
    rb"\x89PNG|\xff\xd8\xff": "an image; read its folder with coopml.graphics.read_maps",
}


def is_index(path: FilePath) -> bool:
    """Whether it is JSON rather than safetensors. Raises for what is known to be neither."""
    file = Path(os.fsdecode(path))
    if file.is_dir():
        held = [*sorted(file.glob("*.safetensors.index.json")), *sorted(file.glob("*.safetensors"))]
        wanted = f"a file in it, such as {held[0].name}" if held else "a .safetensors file"
        raise IsADirectoryError(
            errno.EISDIR, f"coopml.load opens {wanted}, not a folder", str(file)
        )
    with file.open("rb") as stream:
        start = stream.read(512)
    if re.match(_SAFETENSORS, start, re.DOTALL):
        return False
    for pattern, kind in _OTHERS.items():
        if re.match(pattern, start, re.DOTALL):
            raise ValueError(f"cannot load {file}: it is not a safetensors file, but {kind}")
    return bool(re.match(_JSON, start))
