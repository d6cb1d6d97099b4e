import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trimtab.testing import processes

ROOT = Path(__file__).parents[2]
TRIMTAB = (sys.executable, "-P", "-m", "trimtab")


def trimtab(*arguments, env=None, cwd=None):
    """The exit code, and all that it printed. No command may ever print a traceback of ours."""
    with tempfile.TemporaryFile("a+") as file:
        process = processes.start(
            [*TRIMTAB, *arguments], env=os.environ | (env or {}), cwd=cwd, stdout=file, stderr=file
        )
        try:
            code = process.wait(150)
        finally:
            processes.stop(process)
        file.seek(0)
        output = file.read()
    assert "Traceback" not in output, output
    return code, output


def until(condition, describe=lambda: ""):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


def descendants(pid):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def are_gone(pids):
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True
    )
    return all(state.startswith("Z") for state in states.stdout.split())
