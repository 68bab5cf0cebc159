"""Runs clang-format, clang-tidy, ruff and mypy on the tree, or on the given files. `./run lint` calls it.

clang-tidy sees the CPU kernels on one SIMD target. It sees CUDA sources as the host pass of clang's CUDA
mode does: kernel bodies included, but not what stands under `#ifdef __CUDA_ARCH__`.
Tests get every check but the path-sensitive analyzer.
"""

import argparse
import importlib.util
import json
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = {".c", ".cc", ".cpp", ".cu"}
HEADERS = {".h", ".cuh"}
NVCC = shutil.which("nvcc")
ONE_TARGET = ["-march=haswell", "-DTKERN_NO_AVX512"] if platform.machine() == "x86_64" else []
ANALYZER_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=5000"]


@dataclass(frozen=True)
class Unit:
    """A translation unit, which in a unity build holds several source files."""

    path: Path
    flags: tuple[str, ...]


def tree() -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [ROOT / name for name in names if (ROOT / name).exists()]


def parsing_flags(command: str) -> tuple[str, ...]:
    """The flags of a g++ or nvcc command that decide how its source parses."""
    words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", command))
    return tuple(word for word in words if word.startswith(("-I", "-isystem", "-D", "-std=")))


def built_units(build_dir: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        unit = Unit(Path(entry["file"]), parsing_flags(entry["command"]))
        members = [unit.path]
        if unit.path.parent.name == "Unity":
            members = [Path(name) for name in re.findall(r'#include "(.+)"', unit.path.read_text())]
        units.update({member.resolve(): unit for member in members})
    return units


def unbuilt_unit(path: Path, built: dict[Path, Unit]) -> Unit:
    """For a header, or a source that only pip or a consumer project compiles."""
    flags = [flag for unit in built.values() for flag in unit.flags if flag.startswith(("-I", "-isystem"))]
    flags += [f"-I{path.parent}", f"-I{ROOT / 'tests'}", f"-isystem{sysconfig.get_path('include')}"]
    if (nanobind := importlib.util.find_spec("nanobind")) and nanobind.origin:
        flags.append(f"-isystem{Path(nanobind.origin).parent / 'include'}")
    if not path.is_relative_to(ROOT / "include"):  # The kernels are seen once, through src.
        flags += ["-DTKERN_PRECOMPILED", "-DTKERN_CUDA_PRECOMPILED"]
    if path.name == "cuda_device.cc":
        flags.append("-DTKERN_PYTHON_CUDA")
    flags.append("-std=c99" if path.suffix == ".c" else "-std=c++20")
    return Unit(path, tuple(dict.fromkeys(flags)))


def includers(path: Path, files: list[Path]) -> set[Path]:
    """A per-target `-inl.h` file parses only through the headers that name it."""
    if not path.name.endswith("-inl.h"):
        return {path}
    naming = [file for file in files if file != path and f'/{path.name}"' in file.read_text()]
    rest = [file for file in files if file != path]
    return {header for file in naming for header in includers(file, rest)}


def tidy_command(unit: Unit) -> list[str] | None:
    name = str(unit.path).removeprefix(f"{ROOT}/")
    if "cuda" in name and not NVCC:
        print(f"clang-tidy: skipping {name}: no CUDA toolkit")
        return None
    if name == "integrations/llama.cpp/hooks.cc":
        print(f"clang-tidy: skipping {name}: it needs ggml's private headers")
        return None
    language = ["-xc"] if unit.path.suffix == ".c" else ["-xc++", "-fopenmp"]
    if NVCC and unit.path.suffix in (".cu", ".cuh"):
        toolkit = Path(NVCC).resolve().parent.parent
        language = ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", f"-isystem{toolkit}/include/cccl"]
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    if "tests/" in name:  # Running them explores their paths better.
        options.append("--checks=-clang-analyzer-*")
    flags = [*language, *unit.flags, *ONE_TARGET, *ANALYZER_BUDGET, "-w"]
    return ["clang-tidy-22", *options, str(unit.path), "--", *flags]


def tidy_commands(files: list[Path], build_dir: Path, whole_tree: bool) -> dict[str, list[str]]:
    built = built_units(build_dir)
    chosen = {file for file in files if file.suffix in SOURCES}
    if not whole_tree:  # Otherwise the sources bring in the headers.
        headers = [file for file in tree() if file.suffix in HEADERS]
        chosen.update(*(includers(file, headers) for file in files if file.suffix in HEADERS))
    commands = {}
    for unit in dict.fromkeys(built.get(file) or unbuilt_unit(file, built) for file in sorted(chosen)):
        if command := tidy_command(unit):
            commands[f"clang-tidy {unit.path}"] = command
    return commands


def python_commands(files: list[Path]) -> dict[str, list[str]]:
    if not files:
        return {}
    module = [sys.executable, "-m"]
    commands = {
        "ruff check": [*module, "ruff", "check", *map(str, files)],
        "ruff format": [*module, "ruff", "format", "--diff", *map(str, files)],
    }
    # Tests need no types, and a stub stands for its module.
    typed = [file for file in files if "tests" not in file.relative_to(ROOT).parts]
    typed = [file for file in typed if not file.name.startswith(("test_", "conftest"))]
    typed = [file for file in typed if file.suffix == ".pyi" or not file.with_suffix(".pyi").exists()]
    if typed:
        commands["mypy"] = [*module, "mypy", *map(str, typed)]
    return commands


def passes(name: str, command: list[str]) -> bool:
    start = time.monotonic()
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    verdict, details = ("ok", "") if result.returncode == 0 else ("FAILED", result.stdout)
    name = name.replace(f"{ROOT}/", "")
    print(f"{verdict:6} {time.monotonic() - start:5.1f} s  {name}\n{details}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="*", help="files or folders; by default the whole tree")
    arguments = parser.parse_args()

    chosen = [path.resolve() for path in arguments.files] or [ROOT]
    files = [file for file in tree() if any(file.is_relative_to(path) for path in chosen)]
    for path in chosen:
        if not any(file.is_relative_to(path) for file in files):
            parser.error(f"{path} is not part of the project")

    commands = python_commands([file for file in files if file.suffix in (".py", ".pyi")])
    if native := [file for file in files if file.suffix in SOURCES | HEADERS]:
        commands["clang-format"] = ["clang-format-14", "--dry-run", "--Werror", *map(str, native)]
        named = [file for file in native if file in chosen or file.suffix in SOURCES]
        commands.update(tidy_commands(named or native, arguments.build_dir, whole_tree=not arguments.files))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(passes, commands.keys(), commands.values()))
    print(f"lint: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
