#!/usr/bin/env bash
# benchmarks/run.sh --data_dir=DIR --out=DIR: ours against Keras and PyTorch. See --help.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/run.sh" setup

peers=${PEERS_VENV:-$root/.venv-peers}
requirements=$root/benchmarks/peers/requirements.txt
if [[ " $* " != *" --help "* ]] && ! cmp -s "$requirements" "$peers/.stamp"; then
  echo "Setting up Keras and PyTorch in $peers ..." >&2
  "$root/.venv/bin/python" -m venv "$peers"
  "$peers/bin/python" -m pip install --quiet -r "$requirements" >&2
  cp "$requirements" "$peers/.stamp"
fi
PYTHONPATH=$root exec "$root/.venv/bin/python" -m benchmarks.ratios \
  --peer_python="$peers/bin/python" "$@"
