#!/usr/bin/env bash
# Runs the tests on the lowest version of each library that pyproject.toml allows.
# Usage: tests/floors.sh [PYTEST ARGUMENT...]     it downloads that torch, about 3 GB
set -euo pipefail
cd "$(dirname "$0")/.."
work="${FLOORS:-.venv/floors}"
[ -d "$work" ] || python3.11 -m venv "$work"
"$work/bin/python" -m ensurepip >/dev/null
"$work/bin/python" -m pip install --quiet uv
install=("$work/bin/uv" pip install --quiet --native-tls --python "$work/bin/python")
"${install[@]}" pytest hypothesis openpyxl playwright build setuptools
"${install[@]}" --upgrade --resolution lowest-direct --editable ".[deep,distributed,formats]"
PGMM_CACHE="$work/cache" OMP_NUM_THREADS=1 "$work/bin/python" -m pytest "$@"
