"""Finding the file or folder that a path, or a name on the Hugging Face hub, stands for."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path

from ._gguf import PART

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?::(.+))?")
_FOLDER = ["*.json", "*.jinja", "model*.safetensors"]
_USUAL_TYPE = "Q4_K_M"


def locate(source: str | os.PathLike[str], progress: bool) -> Path:
    """A GGUF file or a Hugging Face folder, which is downloaded if need be."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path if _has_weights(path) else _only_gguf(path, ["*.gguf"]) or path
    if path.exists():
        return path
    if not isinstance(source, str) or not (name := _HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(f"there is no file or folder {path}")

    repository, choice = name.groups()
    if not choice and _has_weights(folder := _download(repository, _FOLDER, progress)):
        return folder
    choice = choice or _USUAL_TYPE
    patterns = [PART.sub("-?????-of-?????.gguf", choice)] + [
        f"*[-._]{spelling}{part}.gguf"
        for spelling in (choice.upper(), choice.lower())
        for part in ("", "-?????-of-?????")
    ]
    if file := _only_gguf(_download(repository, patterns, progress), patterns):
        return file
    raise FileNotFoundError(
        f"{repository} has no {'' if name[2] else 'safetensors model and no '}GGUF file for "
        f"{choice}. Name another type or a file after a colon, as in owner/name:Q5_K_M"
    )


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(folder.glob("model*.safetensors"))


def _only_gguf(folder: Path, patterns: list[str]) -> Path | None:
    names = [
        name
        for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf"))
        if any(fnmatch(name, pattern) for pattern in patterns) and "mmproj" not in name
    ]
    if len({PART.sub("", name) for name in names}) > 1:
        raise ValueError(f"{folder} has several models, so name one: {', '.join(names)}")
    return folder / names[0] if names else None


def _download(repository: str, patterns: list[str], progress: bool) -> Path:
    # Imported here, since it is slow to import and local files do not need it.
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        return Path(
            snapshot_download(
                repository,
                allow_patterns=patterns,
                ignore_patterns="*mmproj*",
                tqdm_class=tqdm if progress else Silent,
            )
        )
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise FileNotFoundError(
            f"{repository} is no file or folder, and the Hugging Face hub did not give it: {error}"
        ) from error
