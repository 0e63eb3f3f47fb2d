"""What the tests against other projects' readers share."""

import importlib
import os
import subprocess
import sys

from programs import BIN

SKIPPED = 77


def need(*modules):
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            print(f"Skipped, since {sys.executable} lacks the package {error.name}")
            sys.exit(SKIPPED)


def write_files(suite, folder):
    """Has a suite of the C++ tests leave its files in the folder."""
    environment = os.environ | {"SPOOL_TEST_OUTPUT": str(folder)}
    subprocess.run([BIN / "spool-tests", f"--test-suite={suite}"], env=environment, check=True)
