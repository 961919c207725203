#!/usr/bin/env bash
# Runs a job here or on a cluster (./submit.sh --help), or the tests (./submit.sh test).
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=${CTR_FEATURES_VENV:-$root/.venv}

install() {  # once for each version of a requirements file
  cmp -s "$root/requirements/$1" "$venv/$1" && return
  echo "Installing requirements/$1 into $venv" >&2
  "$venv/bin/python" -m pip install --quiet -r "$root/requirements/$1" >&2
  "$venv/bin/python" -m pip install --quiet --no-deps --editable "$root" >&2
  cp "$root/requirements/$1" "$venv/$1"
}

if [[ ! -x $venv/bin/pip && -z ${CTR_FEATURES_VENV:-} ]]; then
  for python in python3 python3.13 python3.12 python3.11 ""; do
    [[ -n $python ]] || { echo "error: ctr-features needs Python 3.11 or later on the PATH." >&2; exit 1; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv "$venv"
fi
if [[ -z ${CTR_FEATURES_VENV:-} ]]; then  # an environment of your own is left as it is
  install run.txt
  [[ ${1:-} != test ]] || install test.txt
fi

export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
if [[ ${1:-} == test ]]; then
  cd "$root" && exec "$venv/bin/python" -m pytest "${@:2}"
fi
exec "$venv/bin/python" -m ctr_features.cli.submit "$@"
