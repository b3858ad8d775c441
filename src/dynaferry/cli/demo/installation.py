"""Finds the emulator, or installs it apart from dynaferry.

ministack pins a botocore that lacks bulk put, so the extra `all` leaves it out.
"""

import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import install_command

REQUIREMENT = "ministack==1.5.33"


def emulator_python(note: Callable[[str], None]) -> str:
    """Return a Python that can run ministack. The first call may have to download it."""
    if find_spec("ministack"):
        return sys.executable
    name = f"{REQUIREMENT.replace('==', '-')}-{sys.implementation.cache_tag}"
    folder = user_cache_path("dynaferry", appauthor=False) / name
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    complete = folder / "complete"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            # The Python that made the environment may have been removed since.
            if not (complete.exists() and python.exists()):
                note(f"The demo installs its emulator, {REQUIREMENT}, once, with pip in {folder}.")
                _run_module(sys.executable, "venv", "--clear", str(folder))
                _run_module(python, "pip", "install", "--only-binary=:all:", REQUIREMENT)
                complete.touch()
    except OSError as error:
        raise DynaferryError(
            f"The emulator could not be installed in {folder}: {str(error).rstrip('.')}. Fix that "
            f"and run the demo again, or install the emulator with: {install_command('demo')}."
        ) from error
    return str(python)


def _run_module(python: str | Path, module: str, *arguments: str) -> None:
    # Without -I, a pip.py in the user's folder would run in place of pip.
    done = subprocess.run(
        [python, "-I", "-m", module, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise ChildProcessError(f"{module} said: {said[-500:]}")
