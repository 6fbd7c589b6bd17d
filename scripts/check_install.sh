#!/usr/bin/env bash
# Installs the base package outside the checkout, from a wheel and from a git URL, and runs a pipeline with each.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$repository"
"$python" -m venv venv

for source in "$work"/wheels/*.whl "git+file://$repository"; do
  venv/bin/pip install --quiet --constraint "$repository/constraints.txt" "$source"
  rm -rf project
  venv/bin/patternops init project >/dev/null
  venv/bin/patternops run project >/dev/null
  grep -q '^2026-03-04,EUR,2,291.80$' project/reports/daily.csv

  # The base install has no orchestrator, and must say how to get one.
  if advice=$(venv/bin/patternops up airflow project 2>&1); then exit 1; fi
  grep -qF "pip install 'patternops[airflow]'" <<<"$advice"

  echo "ok: installed from ${source##*/}"
  venv/bin/pip uninstall --quiet --yes patternops
done
