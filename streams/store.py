"""The store: a folder or any fsspec URL that holds the archive and the model files."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.retry import Refused

D = TypeVar("D", bound=BaseModel)

_WITH_BUCKETS = ("s3:", "s3a:", "gs:", "gcs:", "az:", "abfs:")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """A remote store's client has errors of its own, such as botocore's when there is no connection."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(errno.EIO, f"the store failed with {type(error).__name__}") from error


class Store:
    """Files by paths like `models/items/x.safetensors`. Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        url = settings.store.get_secret_value() if settings.store else os.path.join(settings.data, "store")
        try:
            self.files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:  # such as "Install s3fs to access S3"
            raise UserError(
                f"The store's URL, which begins {url.partition(':')[0]}:, cannot be used: {error}"
            ) from None
        self.is_local = isinstance(self.files, LocalFileSystem)
        self._is_checked = not url.startswith(_WITH_BUCKETS)

    def check(self) -> None:
        """Refuse a bucket that is missing or forbidden. Otherwise it would look like a store that is empty."""
        if self._is_checked:
            return
        bucket = self._root.partition("/")[0]
        try:
            with _as_os_errors():
                self.files.ls(self._root)
        except PermissionError:
            raise Refused(f"The bucket {bucket} refused access to the store. Check the credentials.") from None
        except FileNotFoundError:
            try:
                with suppress(PermissionError), _as_os_errors():  # a login may have rights to its own folder alone
                    self.files.ls(bucket)
            except FileNotFoundError:
                raise Refused(f"The bucket {bucket} does not exist. Create it, or correct the setting store.") from None
        self._is_checked = True

    def locate(self, path: str) -> str:
        """The path as `files` knows it."""
        return f"{self._root}/{path}"

    @_as_os_errors()
    def read(self, path: str) -> bytes:
        content: bytes = self.files.cat_file(self.locate(path))
        return content

    def document(self, form: type[D], path: str) -> D:
        """A JSON file, or the form's defaults where there is none."""
        try:
            return form.model_validate_json(self.read(path))
        except FileNotFoundError:
            return form()

    def write_document(self, path: str, document: BaseModel) -> None:
        self.write(path, document.model_dump_json().encode())

    @_as_os_errors()
    def paths(self) -> list[str]:
        """Of every file, at any depth."""
        found = (path.removeprefix(self._root).lstrip("/") for path in self.files.find(self._root))
        return sorted(path for path in found if not os.path.basename(path).startswith("."))

    @_as_os_errors()
    def size(self, path: str) -> int:
        return int(self.files.size(self.locate(path)))

    @_as_os_errors()
    def write(self, path: str, content: bytes) -> None:
        """Write all of it or nothing, durably."""
        target = self.locate(path)
        if not self.is_local:
            self.files.pipe_file(target, content)  # an object store shows an object only once it is whole
            return
        folder = os.path.dirname(target)
        os.makedirs(folder, exist_ok=True)
        draft = f"{folder}/.{token_hex(8)}.draft"
        try:
            with open(draft, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)
        entry = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(entry)
        finally:
            os.close(entry)

    @_as_os_errors()
    def names(self, folder: str) -> list[str]:
        """The names in a folder, sorted."""
        try:
            names = map(os.path.basename, self.files.ls(self.locate(folder), detail=False))
        except FileNotFoundError:
            return []
        return sorted(name for name in names if not name.startswith("."))

    @_as_os_errors()
    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.files.rm_file(self.locate(path))
