#!/usr/bin/env python3
"""A compiler launcher that lets AVX-512 code run on a CPU with AVX2, for testing.

A Clang command with -march=skylake-avx512 is stopped at LLVM's intermediate form, where 16-lane vectors and
masks are ordinary types, and finished for AVX2. The few intrinsics that remain become calls to the functions
in instructions.cc; one that is missing there fails to link. Other commands run unchanged.
"""

import re
import subprocess
import sys
from pathlib import Path


def retargeted(code: str) -> str:
    code = re.sub(r'"target-features"="[^"]*"', '"target-features"="+avx2,+fma,+f16c,+bmi,+bmi2"', code)
    code = code.replace("skylake-avx512", "haswell").replace(" immarg", "")
    # C++ has no type for a vector of single bits, so the one intrinsic that returns it gets an integer.
    code = re.sub(
        r"(%[\w.]+) = (?:tail )?call <16 x i1> (@llvm\.x86\.avx512\.fpclass.*)",
        lambda call: (
            f"%bits{call.start()} = call i16 {call[2]}\n"
            f"{call[1]} = bitcast i16 %bits{call.start()} to <16 x i1>"
        ),
        code,
    ).replace("declare <16 x i1> @llvm.x86.avx512.fpclass", "declare i16 @llvm.x86.avx512.fpclass")
    return re.sub(r"@llvm\.x86\.avx512\.([\w.]+)", lambda name: "@" + name[1].replace(".", "_"), code)


def main(command: list[str]) -> None:
    if "-march=skylake-avx512" not in command:
        sys.exit(subprocess.call(command))
    output = Path(command[command.index("-o") + 1])
    subprocess.check_call([*command, "-S", "-emit-llvm", "-Wno-unused-command-line-argument"])
    finish = [command[0], "-O1", "-Xclang", "-disable-llvm-passes", "-fPIC", "-march=haswell", "-c", "-xir"]
    code = retargeted(output.read_text())
    output.unlink()
    subprocess.run([*finish, "-", "-o", str(output)], input=code, text=True, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
