"""A headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

_QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@contextmanager
def chromium():
    binary = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (binary and (driver := shutil.which("chromedriver"))):
        pytest.skip("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1400,1000", *_QUIET.split():
        options.add_argument(flag)
    if os.geteuid() == 0:  # it will not start as root otherwise
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
