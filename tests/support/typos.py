"""The file that type checkers are tried on, and the lines of it that they must fault."""

from support.commands import ROOT

TYPOS = ROOT / "tests/k8s/typos.py"
WRONG_LINES = {
    number
    for number, line in enumerate(TYPOS.read_text().splitlines(), 1)
    if line.endswith("# wrong")
}
