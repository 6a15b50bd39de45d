#!/usr/bin/env bash
# benchmarks/accelerator.sh [--out=DIR]: checks and times the device that JAX finds. See --help.
# It installs nothing, since such a machine often has no network: $PYTHON must have JAX for it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
[[ -n ${PYTHON:-} || -x $python ]] || python=python3
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m benchmarks.accelerator "$@"
