"""As a user gets it: in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import venv

import pytest
from support.commands import ROOT


@pytest.mark.timeout(500)
def test_the_tour_works_from_a_wheel_and_from_a_git_url(tmp_path):
    def run(*command, cwd=tmp_path):
        env = {key: it for key, it in os.environ.items() if key != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def tour(folder):
        run(tools / "trimtab", "init", folder, "--group", "example.com", "--kind", "Database")
        files = (f"{folder}/main.py", "--apply", f"{folder}/sample.yaml")
        assert "Complete" in run(tools / "trimtab", "dev", *files, "--once").splitlines()[-1]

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
    venv.create(tmp_path / "env", with_pip=True)
    run(tools / "pip", "wheel", "--no-deps", source)
    run(tools / "pip", "install", "--no-compile", f"{next(tmp_path.glob('*.whl'))}[dev]")
    tour("from-wheel")
    run(tools / "pip", "uninstall", "--yes", "trimtab")
    run(tools / "pip", "install", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    tour("from-git")
