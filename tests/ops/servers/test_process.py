import os
import subprocess
import sys

import psutil
import pytest

from purveyor.ops.servers.process import Child
from purveyor.schemas.errors import UserError
from tests.ops.servers.processes import survivors

STUBBORN = ["/bin/sh", "-c", "trap '' TERM; sleep 600 & echo started; wait"]


def test_a_killed_parent_leaves_neither_child_nor_grandchild():
    script = f"import time; from {Child.__module__} import Child; child = Child('test', {STUBBORN}); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) == 3  # with the watchdog
    assert survivors(family) == []


def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    child = Child("test", STUBBORN, log=tmp_path / "log")
    child.wait_until(lambda: "started" in child.log.read_text())
    grandchildren = psutil.Process(child.pid).children()
    assert os.getpgid(child.pid) != os.getpgrp()  # so Ctrl-C misses it
    child.terminate()
    child.wait(0.2)
    assert child.status == -9
    assert grandchildren and survivors(grandchildren) == []


def test_a_child_that_stops_while_starting_is_reported_with_its_log(tmp_path):
    child = Child("Server", ["/bin/sh", "-c", "echo disk is full; exit 3"], log=tmp_path / "log")
    with pytest.raises(UserError, match=r"(?s)Server stopped with status 3.*disk is full"):
        child.wait_until(lambda: False)
    child.kill()
