#!/usr/bin/env bash
# Installs a wheel and the last commit's git URL outside the checkout, and uses each.
# Usage: tests/install.sh [PYTHON...]     by default python3.11 and python3.12
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
[ $# -gt 0 ] || set -- python3.11 python3.12
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PGMM_CACHE="$work/cache"

git clone --quiet "$checkout" clone
"$1" -m venv builder
builder/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone

for python in "$@"; do
    "$python" -m venv --clear env
    for source in dist/pgmm-*.whl "git+file://$checkout"; do
        env/bin/pip install --quiet --constraint clone/constraints.txt "$source"
        env/bin/pgmm demo -o demo
        rm -rf data-set found reviewed
        env/bin/pgmm discover demo/train -o found --features sift
        env/bin/pgmm categories found/model.pgmm --name 0=thing
        env/bin/pgmm export found/found.jsonl --format yolo -o data-set
        grep --quiet '0: thing' data-set/data.yaml
        PYTHONPATH=clone/tests/support env/bin/python - <<'END'
from serving import serving

with serving("found") as server:
    assert b"Learn again" in server.request(f"/?{server.query}")[1]
    for tile in server.ask("objects", category=1, section="typical", least=0.5, count=3)["tiles"]:
        photo = {"photo": tile["photo"]["key"]}
        edit = {"action": "complete", "with": photo | {"items": [tile["item"] | photo]}}
        assert "Saved" in server.ask("edit", **edit)["said"]
END
        env/bin/pgmm export found/found.jsonl --reviewed --format yolo -o reviewed
        [ "$(ls reviewed/labels | wc -l)" = 3 ]
        env/bin/python -c '
print("user,item")
for n in range(3000):
    print(f"u{n % 60},i{n % 3 * 10 + n // 60 % 10}")' >pairs.csv
        env/bin/pgmm dyads fit pairs.csv -o model.pgmm --model one-sided -k 3
        env/bin/pgmm report model.pgmm -o report.html
        env/bin/pgmm diagnose model.pgmm pairs.csv -o posterior.nc
        env/bin/python - "$source" <<'END'
import sys
from pathlib import Path

import arviz
import pgmm

assert Path(pgmm.__file__).is_relative_to(sys.prefix), pgmm.__file__
assert sys.version_info < (3, 12) or not arviz.__version__.startswith("0."), arviz.__version__
assert sorted(pgmm.load("model.pgmm").assign()["cluster"].value_counts()) == [20, 20, 20]
found = pgmm.load("demo/model.pgmm").predict("demo/test") >= 0
assert found[::2].mean() > 0.8 > 0.2 > found[1::2].mean()
print(f"PASSED: {sys.argv[1]}, Python {sys.version.split()[0]}, ArviZ {arviz.__version__}")
END
        env/bin/pip uninstall --quiet --yes pgmm
    done
done
