"""Downloads for an import from the Hugging Face hub. The extension chooses the files."""

import contextlib
import errno
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ._errors import Error, InvalidArgumentError, NotFoundError, UnsupportedError, storage_error


def _client() -> Any:
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
    except ModuleNotFoundError:
        raise UnsupportedError("hf:// needs a client: pip install huggingface_hub") from None
    return huggingface_hub


@contextlib.contextmanager
def _own_errors(repository: str) -> Iterator[None]:
    errors, url = _client().errors, f"hf://{repository}"
    missing = (
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.EntryNotFoundError,
    )
    try:
        yield
    except Error:
        raise
    except missing as error:
        raise NotFoundError(f"{url} was not found, or needs a token: {_one_line(error)}") from error
    except errors.HFValidationError as error:
        raise InvalidArgumentError(f"{url!r} names no model: {_one_line(error)}") from error
    except Exception as error:  # The client passes on those of whichever HTTP library it uses.
        number = getattr(error, "errno", None) or errno.ECOMM
        raise storage_error(number, f"cannot download {url}: {_one_line(error)}", url) from error


def _one_line(error: Exception) -> str:
    return "".join(filter(str.isprintable, " ".join(str(error).split())))


class Model:
    """`sizes` has the size of each of its files. Offline, those are the files in the cache."""

    def __init__(self, repository: str, revision: str) -> None:
        self._repository, self._revision = repository, unquote(revision) or None
        with _own_errors(repository):
            if _client().constants.HF_HUB_OFFLINE:
                folder = Path(self.download([]))
                files = (each for each in folder.rglob("*") if each.is_file())
                self.sizes = {str(f.relative_to(folder)): f.stat().st_size for f in files}
            else:
                entries = _client().list_repo_tree(
                    repository, revision=self._revision, recursive=True
                )
                self.sizes = {each.path: each.size for each in entries if hasattr(each, "size")}

    def download(self, names: list[str]) -> str:
        """Returns the folder in the client's cache that has them, all from one commit."""
        patterns = [glob.escape(name) for name in names]
        with _own_errors(self._repository):
            folder: str = _client().snapshot_download(
                self._repository, revision=self._revision, allow_patterns=patterns
            )
        return folder
