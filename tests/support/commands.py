import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
TRIMTAB = (sys.executable, "-P", "-m", "trimtab")


def trimtab(*arguments, env=None, cwd=None):
    """The exit code, and all that it printed. No command may ever print a traceback of ours."""
    done = subprocess.run(
        [*TRIMTAB, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=150,
    )
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout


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
