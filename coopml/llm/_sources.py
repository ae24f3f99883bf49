"""Finding the file or folder that a path, or a name on the Hugging Face hub, stands for."""

import fnmatch
import glob
import os
import re
from pathlib import Path, PurePosixPath

from ._gguf import PART

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?::(.+))?")
_WEIGHTS = "model*.safetensors"
_USUAL_TYPE = "Q4_K_M"


def locate(source: str | os.PathLike[str], progress: bool) -> Path:
    """A GGUF file or a Hugging Face folder, which is downloaded if need be."""
    path = Path(source).expanduser()
    if path.is_dir():
        names = _files_in(path)
        if _has_weights(names) or not (models := _gguf_models(names)):
            return path
        return path / _only(path, models, list(models))[0]
    if path.exists():
        if path.name in ("config.json", "model.safetensors", "model.safetensors.index.json"):
            return path.parent
        if path.suffix in (".safetensors", ".json"):
            raise ValueError(f"{path} is not a whole model: load its folder, {path.parent}")
        return path
    if not isinstance(source, str) or not (name := _HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(f"there is no file or folder {path}")

    repository, choice = name.groups()
    names, offline = _list(repository)
    if not choice and _has_weights(names):
        return offline or _download(repository, ["*.json", "*.jinja", _WEIGHTS], progress)
    files = _choose(f"the offline copy of {repository}" if offline else repository, names, choice)
    return (offline or _download(repository, [*map(glob.escape, files)], progress)) / files[0]


def _files_in(folder: Path) -> list[str]:
    paths = [*folder.iterdir(), *folder.glob("*/**/*.gguf")]
    return [path.relative_to(folder).as_posix() for path in paths]


def _has_weights(names: list[str]) -> bool:
    return "config.json" in names and bool(fnmatch.filter(names, _WEIGHTS))


def _gguf_models(names: list[str]) -> dict[str, list[str]]:
    """Each model's files, under the name that it has as one file."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.endswith(".gguf") and "mmproj" not in name:
            models.setdefault(PART.sub(".gguf", name), []).append(name)
    # Some repositories hold a model both whole and in parts.
    return {name: [name] if name in files else files for name, files in models.items()}


def _choose(place: str, names: list[str], choice: str | None) -> list[str]:
    """The files of one GGUF model, which `choice` gives by its type or a file's name."""
    models = _gguf_models(names)
    if not choice and len(models) == 1:
        return _only(place, models, list(models))
    wanted = PART.sub(".gguf", choice or _USUAL_TYPE)
    if wanted in models:
        return models[wanted]
    ending = re.compile(rf"(?<![^-._/]){re.escape(wanted)}(\.gguf)?$", re.IGNORECASE)
    found = list(filter(ending.search, models))
    if not found:
        raise FileNotFoundError(
            f"{place} has no {'' if choice else 'safetensors model and no '}GGUF file for {wanted}"
            + (f". Name one of these after a colon: {', '.join(models)}" if models else "")
        )
    # m-UD-Q4_K_M is a variant of m-Q4_K_M, whereas m-1B-Q4_K_M and m-12B-Q4_K_M are two models.
    stems = {name: ending.sub("", PurePosixPath(name).name) for name in found}
    plain = [name for name in found if all(x.startswith(stems[name]) for x in stems.values())]
    return _only(place, models, plain or found)


def _only(place: object, models: dict[str, list[str]], found: list[str]) -> list[str]:
    if len(found) > 1:
        firsts = ", ".join(models[name][0] for name in found)
        raise ValueError(f"{place} has several models, so name one: {firsts}")
    return models[found[0]]


def _list(repository: str) -> tuple[list[str], Path | None]:
    """A repository's files. Without the hub, those already downloaded, and their folder."""
    # Imported here, since it is slow to import and local files do not need it.
    from huggingface_hub import errors, list_repo_files, snapshot_download

    try:
        return list_repo_files(repository), None
    except Exception as error:  # It passes on those of whichever HTTP library it uses.
        try:
            folder = Path(snapshot_download(repository, allow_patterns=[], local_files_only=True))
        except errors.LocalEntryNotFoundError:
            raise _not_given(repository, error) from error
        return _files_in(folder), folder


def _download(repository: str, patterns: list[str], progress: bool) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        bar = tqdm if progress else Silent
        return Path(snapshot_download(repository, allow_patterns=patterns, tqdm_class=bar))
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise _not_given(repository, error) from error


def _not_given(repository: str, error: Exception) -> FileNotFoundError:
    return FileNotFoundError(
        f"{repository} is no file or folder, and the Hugging Face hub did not give it: {error}"
    )
