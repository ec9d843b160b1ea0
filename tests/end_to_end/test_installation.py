"""txhound as users get it: installed outside the checkout, with no training extra."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests import ROOT
from txhound.state.kernel_cache import cache_folders


def run(*command, cwd, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stderr
    return result


def wheel(folder):
    """Built from the source distribution, which proves that one too."""
    run(sys.executable, "-m", "uv", "build", "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a repository that holds the working tree, so that uncommitted changes are tested."""
    for name in ("shared", "services", "training"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@invalid",
        "commit",
        "-m",
        "Test",
        cwd=folder,
    )
    return f"git+{folder.as_uri()}"


def installed(source, tmp_path):
    (tmp_path / "source").mkdir()
    python, txhound = tmp_path / "venv/bin/python", tmp_path / "venv/bin/txhound"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    install = ["pip", "install", "--python", python, "--constraint", ROOT / "constraints.txt"]
    run(sys.executable, "-m", "uv", *install, source(tmp_path / "source"), cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")
    return python, txhound


@pytest.mark.slow
def test_a_git_url_installs_the_files_of_the_package(tmp_path):
    _, txhound = installed(git_url, tmp_path)

    (package,) = tmp_path.glob("venv/lib/*/site-packages/txhound")

    assert run(txhound, "--version", cwd=tmp_path).stdout.startswith("txhound ")
    assert files_in(package) == files_in(ROOT / "shared/txhound")
    shutil.rmtree(tmp_path / "venv")


def files_in(folder):
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files if path.is_file()}


def lend_compiled_kernels(package):
    """Save half a minute."""
    if (own := cache_folders()[0]).is_relative_to(
        source := ROOT / "shared/txhound"
    ) and own.exists():
        shutil.copytree(own, package / own.relative_to(source), dirs_exist_ok=True)


@pytest.mark.slow
def test_demo_and_scan_run_from_a_wheel_without_torch(tmp_path, simulated_folder):
    python, txhound = installed(wheel, tmp_path)
    lend_compiled_kernels(*tmp_path.glob("venv/lib/*/site-packages/txhound"))

    demo = run(txhound, "demo", cwd=tmp_path)
    scan = run(txhound, "scan", simulated_folder, "--report", "report.html", cwd=tmp_path)
    train = run(txhound, "train", simulated_folder, "--out", "bundle", cwd=tmp_path, check=False)

    assert "No module named" in run(python, "-c", "import torch", cwd=tmp_path, check=False).stderr
    assert "simulated" in demo.stderr
    assert json.loads(scan.stdout.splitlines()[0])["class_uid"] == 2004
    assert "<script" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (train.returncode, "needs the train extra" in train.stderr) == (2, True)
    shutil.rmtree(tmp_path / "venv")
