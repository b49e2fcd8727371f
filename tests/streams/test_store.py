from secrets import token_hex

import pytest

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
