"""`make pyright` runs this. It is apart from the other tests because it needs Node.js."""

import json
import subprocess
import sys

from support.typos import TYPOS, WRONG_LINES


def test_pyright_faults_each_typo_and_nothing_else():
    command = ["npx", "--yes", "pyright", "--outputjson", "--pythonpath", sys.executable, TYPOS]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert {it["range"]["start"]["line"] + 1 for it in report["generalDiagnostics"]} == WRONG_LINES
