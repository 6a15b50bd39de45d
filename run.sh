#!/usr/bin/env bash
# ./run.sh            the demo
# ./run.sh test ...   the tests
# ./run.sh setup      only the set-up that the other forms do when needed
# ./run.sh VERB ...   patching-jax VERB ...
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

find_python() {
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "error: Python 3.11 or later is needed. Install it, or name it: PYTHON=... ./run.sh" >&2
  return 1
}

# The stamp is written last, so an interrupted or outdated set-up is done again.
stamp="$root $(cat "$root/pyproject.toml" "$root/requirements.txt" | cksum)"
if [[ $(cat "$venv/.stamp" 2>/dev/null) != "$stamp" ]]; then
  echo "Setting up $venv ..." >&2
  python=$(find_python)
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  (cd "$root" && "$venv/bin/python" -m pip install --quiet -r requirements.txt >&2)
  echo "$stamp" >"$venv/.stamp"
fi

case ${1:-} in
  setup) ;;
  test) cd "$root" && exec "$venv/bin/python" -m pytest -n 2 --dist loadfile "${@:2}" ;;
  "" | --*=*) exec "$venv/bin/python" -P -m patching_jax demo "$@" ;;
  *) exec "$venv/bin/python" -P -m patching_jax "$@" ;;
esac
