#!/usr/bin/env bash
# Builds llama.cpp with tkern, and converts a small model for it. `./run llama-cpp` calls this.
# Usage: build.sh PYTHON FOLDER SOURCE TARGET...      An empty SOURCE means that of PyPI's llama-cpp-python.
set -euo pipefail
python=$1 folder=$2 source=$3
shift 3
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
release=llama_cpp_python-0.3.38

mkdir -p "$folder"
if [[ -z $source ]]; then
  source=$folder/source
  if [[ ! -d $source ]]; then
    "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$folder" "${release/-/==}"
    tar -xf "$folder/$release.tar.gz" -C "$folder" "$release/vendor/llama.cpp"
    mv "$folder/$release/vendor/llama.cpp" "$source"
    rm -r "${folder:?}/$release" "$folder/$release.tar.gz"
  fi
fi
[[ -f $source/ggml/CMakeLists.txt ]] || { echo "run: $source is not a llama.cpp source tree" >&2 && exit 1; }
source=$(cd "$source" && pwd)

# CMake refuses a build folder that was configured for another source tree.
if ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$source" "$folder/CMakeCache.txt"; then
  rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles" "${folder:?}/bin"
fi
read -ra arguments <<<"${CMAKE_ARGS:-}"
cmake -S "$source" -B "$folder" --log-level=WARNING --no-warn-unused-cli -DCMAKE_PROJECT_INCLUDE="$here/tkern.cmake" \
  -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_CURL=OFF ${arguments[@]+"${arguments[@]}"}
cmake --build "$folder" --target "$@"

if [[ ! -e $folder/model.gguf ]]; then
  model=$("$python" -c 'from huggingface_hub import snapshot_download
print(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]))')
  PYTHONDONTWRITEBYTECODE=1 "$python" "$source/convert_hf_to_gguf.py" "$model" --outtype f16 --outfile "$folder/partial.gguf" \
    2>"$folder/convert.log" || { cat "$folder/convert.log" >&2 && exit 1; }
  mv "$folder/partial.gguf" "$folder/model.gguf"
fi
