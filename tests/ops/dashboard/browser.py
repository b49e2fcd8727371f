"""A headless Chromium, and a user's ways with the page."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from tests.running import wait_for

_QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@contextmanager
def chromium():
    binary = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (binary and (driver := shutil.which("chromedriver"))):
        pytest.skip("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.accept_insecure_certs = True  # for the tests' own proxy
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1400,1000", *_QUIET.split():
        options.add_argument(flag)
    if os.geteuid() == 0:  # it will not start as root otherwise
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.innerText)"
        return self.browser.execute_script(script, selector)

    def text(self):
        return "".join(self.texts("body"))

    def shows(self, *texts):
        wait_for(lambda: all(text in self.text() for text in texts), 60, self.text)

    def lists(self, selector, *texts):
        wait_for(lambda: self.texts(selector) == list(texts) and not self.all(".view[aria-busy]"), 60, self.text)

    def go(self, view, *texts):
        self.all(f"nav a[href^='#{view}']")[0].click()
        wait_for(lambda: self.all(f".view[data-key='{view}']") and "Loading" not in self.text())
        self.shows(*texts)

    def open(self, address, *texts):
        self.point_away()
        self.browser.execute_script("location.hash = arguments[0]", address)
        wait_for(lambda: not self.all(".view[aria-busy]"))
        self.shows(*texts)

    def button(self, label):
        return self.browser.find_element(By.XPATH, f"//button[text()='{label}']")

    def press(self, label):
        self.button(label).click()

    def choose(self, name, value):
        self.all(f"select[name={name}] option[value='{value}']")[0].click()

    def point_away(self):
        ActionChains(self.browser, duration=0).move_to_element(self.all(".brand")[0]).perform()

    def command(self, name, **arguments):
        self.browser.execute_cdp_cmd(name, arguments)
