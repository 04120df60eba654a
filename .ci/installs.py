"""Installs the project in each way that a user might, and runs it outside the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, cwd, **environment):
    """Gives the command's output, or exits with it."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=variables | environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def data_files(package):
    """What the package needs beside its modules. The copy engine's sources are not needed."""
    found = (path.relative_to(package) for path in package.rglob("*"))
    kinds = (".h", ".cuh", ".pyi", ".typed")
    return {path for path in found if path.suffix in kinds and "native" not in path.parts}


def check(what, source, folder, engine, **environment):
    """Installs `source` in a new environment. `engine` is what `offload info` must say of it."""
    home = folder / "venv"
    venv.create(home, clear=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    run(*pip, "install", "--no-cache-dir", "--no-compile", source, cwd=folder, **environment)
    (package,) = home.glob("lib/python*/site-packages/offload")
    if missing := data_files(ROOT / "offload") - data_files(package):
        sys.exit(f"{what}: not installed: {sorted(map(str, missing))}")
    for name in ("_fingerprint", "_stream", "_dispatch", "_replay") if engine == "native" else ():
        if not list(package.rglob(f"{name}*.so")):
            sys.exit(f"{what}: {name}.c was not built")
    for command, expected in (("info", f"copy engine   {engine}"), ("demo", "ok, matches NumPy")):
        out = run(home / "bin" / "offload", command, cwd=folder)
        if expected not in out:
            sys.exit(f"{what}: offload {command} did not say {expected!r}:\n{out}")
    print(f"{what}: ok, and the copy engine is {engine}", flush=True)


def check_driver(wheel, folder):
    """Builds the example with a Makefile and a library, from the wheel installed in `folder`."""
    tools = folder / "venv" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", tools / "python"]
    run(*pip, "install", "--no-compile", f"{wheel}[port]", cwd=folder)
    example = shutil.copytree(ROOT / "examples" / "legacy" / "library", folder / "library")
    run(tools / "offload", "build", "make", cwd=example)
    if not (out := run(example / "plate", cwd=example)).startswith("ok:"):
        sys.exit(f"the program from offload build printed:\n{out}")
    print("offload build: ok, from the wheel", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A copy, so that nothing left by an earlier build can stand in for a missing file.
        ignored = shutil.ignore_patterns(".*", "build", "dist", "site", "*.egg-info", "*.so")
        tree = shutil.copytree(ROOT, folder / "tree", ignore=ignored)
        run(sys.executable, "-m", "build", "--outdir", folder, tree, cwd=folder)
        shutil.rmtree(tree)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        check("wheel", wheel, folder, "native")
        check_driver(wheel, folder)
        check("sdist", sdist, folder, "native")
        check("git URL", f"git+{ROOT.as_uri()}", folder, "native")
        check("no compiler", sdist, folder, "not built", CC="false")


if __name__ == "__main__":
    main()
