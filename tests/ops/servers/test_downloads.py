import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from purveyor.ops.servers.downloads import Jar, fetch_jars
from purveyor.schemas.errors import UserError

CONTENT = b"the bytes of a jar"
JAR = Jar(hashlib.sha256(CONTENT).hexdigest(), len(CONTENT), "org/one.jar")


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The paths requested of a local repository that holds JAR."""
    paths = []
    (tmp_path / "org").mkdir()
    (tmp_path / JAR.path).write_bytes(CONTENT)

    class Repository(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Repository, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("PURVEYOR_MAVEN_URL", f"http://user:hush@127.0.0.1:{server.server_port}")
        yield paths
        server.shutdown()


def test_concurrent_starts_download_once_and_damage_is_mended(asked, tmp_path):
    with ThreadPoolExecutor() as pool:
        (file,), *_ = pool.map(lambda _: fetch_jars([JAR], tmp_path / "cache"), range(4))
    assert asked == ["/org/one.jar"]
    file.write_bytes(CONTENT[:5])
    fetch_jars([JAR], tmp_path / "cache")
    assert file.read_bytes() == CONTENT


def test_a_download_with_another_checksum_is_not_kept(asked, tmp_path):
    (tmp_path / JAR.path).write_bytes(b"other bytes")
    with pytest.raises(UserError, match="pinned checksum"):
        fetch_jars([JAR], tmp_path / "cache")
    assert not list((tmp_path / "cache").glob("*.jar"))


def test_a_failed_download_says_what_to_do_without_the_mirrors_password(asked, tmp_path):
    with pytest.raises(UserError, match=r"HTTP 404.*PURVEYOR_MAVEN_URL") as caught:
        fetch_jars([JAR._replace(path="org/absent.jar")], tmp_path / "cache")
    assert "hush" not in str(caught.value)
