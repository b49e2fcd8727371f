"""Installs a conda-forge package: `python -m purveyor.ops.servers.conda PACKAGE FOLDER`.

It is a process of its own, and skips Python's shutdown, because rattler's threads can crash an interpreter that exits.
"""

import asyncio
import os
import sys

import rattler


async def install(package: str, folder: str) -> None:
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
