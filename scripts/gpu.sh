#!/usr/bin/env bash
# Builds, tests and benchmarks on a machine with a GPU and CuPy. Installs nothing.
#   scripts/gpu.sh [FOLDER_FOR_LOGS [STEP...]]     steps: demo tests benchmarks bench sanitize
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${1:-build/gpu}
mkdir -p "$logs"
shift || true
export OFFLOAD_BACKEND=cuda PYTHONUNBUFFERED=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

demo() { python -m offload info && python -m offload demo; }
tests() { python -m pytest -q --tb=short --timeout 60 -n "${JOBS:-4}" --dist worksteal -m "not emulated" -rsf --durations 8; }
benchmarks() { python -m pytest -q --tb=short benchmarks --benchmark-columns=median,iqr,rounds; }
bench() { python -m offload bench --json "$logs/bench.json" --plot "$logs/bench.png"; }
sanitize() {
    # The sanitizer runs one kernel at a time, so tests that hold a stream on a latch cannot end.
    # Tests provoke errors from the driver on purpose, so those are not findings.
    # Host backtraces keep Python's frames, and with them arrays that tests expect to be freed.
    compute-sanitizer --error-exitcode 1 --report-api-errors no --show-backtrace device \
        --target-processes all \
        python -m pytest -q --tb=short -n "${JOBS:-4}" --dist worksteal \
        -m "not emulated and not latched" -k "not illegal_address" ${SANITIZE:-tests}
}

python setup.py -q build_ext --inplace || exit 1
status=0
for step in ${@:-demo tests benchmarks bench}; do
    start=$SECONDS
    "$step" 2>&1 | tee "$logs/$step.log" || status=1
    echo "== $step took $((SECONDS - start)) s"
done
exit $status
