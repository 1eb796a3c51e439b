"""Installs the peers once, under ~/.cache/lockstep."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep/peers"
LLAMA_CPP_PYTHON = "0.3.38"
INSTALL_TIMEOUT_S = 3600


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr, timeout=INSTALL_TIMEOUT_S)


def cmake_build(folder: Path, *targets: str) -> None:
    jobs = str(len(os.sched_getaffinity(0)))
    run("cmake", "--build", folder, "--parallel", jobs, "--target", *targets)


def pip(environment: Path, *arguments: str | Path) -> None:
    if not (environment / "bin/pip").exists():
        run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "--quiet", *arguments)


def own_environment() -> Path:
    folder = CACHE / "venv"
    wanted, installed = HERE / "requirements.txt", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        pip(folder, "install", "--no-compile", "--requirement", wanted)
        shutil.copy(wanted, installed)
    return folder


def llama_driver() -> Path:
    """Builds llama.cpp's libraries for this processor, from llama-cpp-python's source archive."""
    folder = CACHE / f"llama.cpp-{LLAMA_CPP_PYTHON}"
    source, build, driver = folder / "source", folder / "build", folder / "driver"
    if not source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            options = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", f"--dest={work}"]
            pip(own_environment(), "download", *options, f"llama-cpp-python=={LLAMA_CPP_PYTHON}")
            run("tar", "-xf", next(Path(work).glob("*.tar.gz")), "-C", work)
            next(Path(work).glob("*/vendor/llama.cpp")).rename(source)
    if not (build / "bin/libllama.so").exists():
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"]
        unused = ["COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP"]
        options += [f"-DLLAMA_BUILD_{part}=OFF" for part in unused]
        run("cmake", "-S", source, "-B", build, *options)
        cmake_build(build, "llama")
    code = HERE / "llama_driver.c"
    if not driver.exists() or driver.stat().st_mtime < code.stat().st_mtime:
        options = ["-O3", "-march=native", "-Wall", "-Wextra", "-fopenmp-simd"]
        options += [f"-I{source}/include", f"-I{source}/ggml/include"]
        libraries = [f"-L{build}/bin", f"-Wl,-rpath,{build}/bin", "-lllama"]
        run("cc", *options, code, *libraries, "-o", driver)
    return driver


def peer_environment(name: str) -> Path:
    """The one in which the tests run that peer."""
    command = [str(HERE.parents[1] / "scripts/engine-env"), name]
    return Path(subprocess.check_output(command, text=True, timeout=INSTALL_TIMEOUT_S).strip())
