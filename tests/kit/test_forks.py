"""The forks in which the other tests run their operators."""

import os
import subprocess
import sys

from support.commands import ROOT, are_gone, until

# It starts an operator whose import never ends, says its pid, and waits to be killed.
STARTER = """
import sys
from support import forks
from support.commands import TRIMTAB
fork = forks.start([*TRIMTAB, "run", "main.py"], stdout=sys.stderr, stderr=sys.stderr)
print(fork.pid, flush=True)
sys.stdin.read()
"""


def test_no_fork_outlives_the_tests_process_even_if_that_is_killed(tmp_path):
    (tmp_path / "main.py").write_text("import time\ntime.sleep(200)")
    with subprocess.Popen(
        [sys.executable, "-c", STARTER],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as starter:
        pid = int(starter.stdout.readline())
        assert not are_gone([pid])
        starter.kill()
    until(lambda: are_gone([pid]))
