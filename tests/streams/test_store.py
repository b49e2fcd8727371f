import sys
from secrets import token_hex

import fsspec
import pytest

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.store import Store


def test_a_store_at_a_url_works_and_its_own_errors_say_try_again(monkeypatch):
    class EndpointConnectionError(Exception):
        pass

    def away(*_):
        raise EndpointConnectionError

    store = Store(Settings(store=f"memory://{token_hex(4)}"))
    store.write("models/a", b"abc")
    assert (store.names("models"), store.read("models/a"), store.size("models/a")) == (["a"], b"abc", 3)
    with pytest.raises(FileNotFoundError):
        store.read("models/b")
    monkeypatch.setattr(store.files, "cat_file", away)
    with pytest.raises(OSError, match="EndpointConnectionError"):
        store.read("models/a")


def test_a_store_that_cannot_work_is_refused_with_the_cause(monkeypatch):
    class Buckets(fsspec.AbstractFileSystem):
        protocol = "s3"

        def ls(self, path):
            if path != "ours":
                raise PermissionError if path.startswith("theirs") or path == "shared" else FileNotFoundError
            return []

    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UserError, match="s3fs"):
        Store(Settings(store="s3://ours/purveyor"))
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url, **_: (Buckets(), url.removeprefix("s3://")))
    for bucket in "ours", "shared":
        Store(Settings(store=f"s3://{bucket}/purveyor")).check()
    for bucket, told in ("misspelt", "does not exist"), ("theirs", "refused access"):
        with pytest.raises(UserError, match=told):
            Store(Settings(store=f"s3://{bucket}/purveyor")).check()
