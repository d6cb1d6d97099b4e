"""Has ruff format generated source, and drop the imports that it does not use."""

import importlib.util
import subprocess
import sys

from trimtab.errors import TrimtabError


def formatted(source: str, file_name: str) -> str:
    """ruff takes its settings from the project that the file is to be in, and its syntax too."""
    if importlib.util.find_spec("ruff") is None:
        raise TrimtabError(
            "Writing models needs Trimtab's extra `dev`; `pip install ruff` adds it."
        )
    for command in (("check", "--fix-only", "--select=F401,I001"), ("format",)):
        arguments = [*command, "--no-cache", "--quiet", f"--stdin-filename={file_name}"]
        done = subprocess.run(
            [sys.executable, "-P", "-m", "ruff", *arguments],
            input=source,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise TrimtabError(f"ruff can't format the models: {done.stderr.strip()}")
        source = done.stdout
    return source
