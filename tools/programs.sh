# Finding and installing the programs that the commands need. For scripts that have set $root.

fail() {
  echo "run: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Installs conda-forge packages into .deps/$1, unless an earlier call has finished doing so.
install_packages() {
  local prefix=$root/.deps/$1 conda
  if [[ -e $prefix/installed ]]; then return; fi
  conda=$(command -v micromamba || command -v conda) || fail "needs micromamba or conda, to install ${*:2}"
  rm -rf "$prefix"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2 ||
    fail "could not install ${*:2} from conda-forge"
  touch "$prefix/installed"
}

# need_program PROGRAM FOLDER PACKAGE...: puts PROGRAM on the path, if need be by installing the packages.
need_program() {
  if have "$1"; then return; fi
  install_packages "${@:2}"
  PATH=$PATH:$root/.deps/$2/bin
}

need_llvm() { need_program "$1" llvm clang-22 clang-tools=22 compiler-rt22 llvm-openmp; }
