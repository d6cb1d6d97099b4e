"""As a user gets it: in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
import venv

import pytest
from support.commands import ROOT


@pytest.mark.long
@pytest.mark.timeout(500)
def test_the_tour_works_from_a_wheel_that_is_built_from_a_git_url(tmp_path):
    """pip installs from a git URL by building this same wheel, so one tour covers both ways."""

    def run(*command, cwd=tmp_path):
        env = {key: it for key, it in os.environ.items() if key != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, tools = tmp_path / "source", tmp_path / "env/bin"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = (
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "All")):
        run("git", *arguments, cwd=source)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    venv.create(tmp_path / "env", symlinks=True)
    [wheel] = tmp_path.glob("*.whl")
    run(*pip, "--python", tools / "python", "install", "--no-compile", f"{wheel}[dev]")

    run(tools / "trimtab", "init", "tour", "--group", "example.com", "--kind", "Database")
    output = run(tools / "trimtab", "dev", "tour/main.py", "--apply", "tour/sample.yaml", "--once")
    assert "Complete" in output.splitlines()[-1]
