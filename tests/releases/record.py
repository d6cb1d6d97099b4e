"""Records a release: its public surface, and the objects that it stores.

    cd tests && CHECKOUT/.venv/bin/python -m releases.record CHECKOUT

CHECKOUT is a clean checkout of the release, whose own environment runs this. The recordings go into
the folder for its version, such as `v0_1_0`, which must hold a scenario and its programs already.
"""

import importlib
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from releases.stage import HERE, open_stage

import trimtab

# What can be reached through a public name, but is neither documented nor in Kopf's API.
UNDOCUMENTED = re.compile(
    r"""
    # The constructors of what only Trimtab makes, and of what takes no arguments in the docs.
      .*\.( BlockingChildren | BlockingClient | Children | Reporter | Body | Meta | Spec | Status
          | \w*DaemonStop\w* | ConversionRequest | ConversionResponse | Migration | MigrationError
          | OperatorProcess | ConverterCheckError | UnreachableError | OperatorSettings
          | RunOperator | WebhookFn )\(\)
    | .*\.Resource\.(api_path | api_version | is_custom | is_secret | name | path)\b.*
    | .*Error\.(advice | lasting | sent)
    | .*\.Migration\.(crd | storage_version)
    | .*\.lifecycles\.chosen.*
    | .*\.model_validate.*
    | class\ of\ trimtab\.(?!Model|CustomResource).*
    """,
    re.VERBOSE,
)


def surface_of(checkout):
    printed = subprocess.check_output([sys.executable, "-P", HERE / "surface.py", checkout])
    return json.loads(printed)


def record(checkout):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", checkout, *arguments], text=True).strip()

    if not Path(trimtab.__file__).is_relative_to(checkout):
        sys.exit(f"This Python has the Trimtab at {trimtab.__file__}. Use that of {checkout}.")
    if git("status", "--porcelain", "src", "docs"):
        sys.exit(f"{checkout} has uncommitted changes, so it is no release.")
    release = HERE / f"v{importlib.metadata.version('trimtab').replace('.', '_')}"
    if not (release / "scenario.py").exists():
        sys.exit(f"Copy the newest release's Python files to {release} first.")
    scenario = importlib.import_module(f"releases.{release.name}.scenario")

    surface = {k: it for k, it in surface_of(checkout).items() if not UNDOCUMENTED.fullmatch(k)}
    with tempfile.TemporaryDirectory() as folder, open_stage(release, Path(folder)) as stage:
        scenario.prepare(stage)
        stored = stage.save()
    # The release has to pass the scenario itself, or that would demand more than was promised.
    with tempfile.TemporaryDirectory() as folder, open_stage(release, Path(folder)) as stage:
        stage.restore(stored)
        scenario.carry_on(stage)
        served = stage.served()

    for name, facts in {"surface": surface, "served": served, "stored": stored}.items():
        recording = {"commit": git("rev-parse", "HEAD"), name: dict(sorted(facts.items()))}
        (release / f"{name}.json").write_text(json.dumps(recording, indent=1) + "\n")


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())[name]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    record(Path(sys.argv[1]).resolve())
