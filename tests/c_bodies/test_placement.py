"""Cost decides where a loop runs, and data does not go back and forth."""

import numpy as np
import pytest

from offload import c_function

CASES = c_function("""
void run(int which, int n, int steps, double *u, double *v) {
    for (int step = 0; step < steps && which == 0; step++) {
        for (int i = 1; i < n - 1; i++) v[i] = (u[i - 1] + u[i + 1]) / 2;
        for (int i = 1; i < n - 1; i++) u[i] = (v[i - 1] + v[i + 1]) / 2;
    }
    for (int step = 0; step < steps && which == 1; step++) {
#pragma omp parallel for
        for (int i = 0; i < n; i++) v[i] = 0.5 * u[i];
        for (int i = 1; i < n; i++) u[i] = 0.5 * u[i - 1] + v[i];
    }
    for (int j = 0; j < n && which == 2; j++) {
        for (int k = 0; k < j; k++) u[j * n + j] -= u[j * n + k] * u[j * n + k];
        u[j * n + j] = sqrt(u[j * n + j]);
        for (int i = j + 1; i < n; i++) {
            for (int k = 0; k < j; k++) u[i * n + j] -= u[i * n + k] * u[j * n + k];
            u[i * n + j] /= u[j * n + j];
        }
    }
    if (which == 3) {
        for (int i = 1; i < n; i++) u[i] += u[i - 1] / n;
        for (int step = 0; step < steps; step++) {
#pragma omp parallel for
            for (int i = 0; i < n; i++) u[i] = 0.5 * u[i] + v[i];
        }
    }
}""")
SWEEPS, ALTERNATING, CHOLESKY, SERIAL_START = range(4)


@pytest.fixture
def run(lowered):
    def call(which, n, steps, start):
        expected, actual = [start.copy(), start.copy()], [start.copy(), start.copy()]
        CASES(which, n, steps, *expected)
        lowered.call(CASES, which, n, steps, *actual, rule="cost")
        np.testing.assert_allclose(actual, expected, rtol=1e-13)
        return len(lowered.gpu.launches), lowered.gpu.bytes_moved / start.nbytes

    return call


def test_sweeps_with_no_pragma_stay_on_the_device(run):
    assert run(SWEEPS, 34_000, 20, np.arange(34_000.0) % 7) == (40, 0)


def test_many_short_loops_move_to_the_host_once(run):
    launches, copies = run(SWEEPS, 40, 5000, np.arange(40.0) % 7)
    assert launches < 100 and copies <= 4


def test_a_parallel_loop_beside_a_serial_one_stays_with_it(run):
    launches, copies = run(ALTERNATING, 100_000, 20, np.ones(100_000))
    assert launches == 1 and copies <= 4


def test_a_factorisation_moves_its_matrix_only_a_few_times(run):
    _, copies = run(CHOLESKY, 300, 0, 300 * np.eye(300) + 1)
    assert copies <= 6


def test_a_long_run_of_kernels_takes_the_data_back(run):
    launches, copies = run(SERIAL_START, 100_000, 40, np.ones(100_000))
    assert launches >= 30 and copies <= 4


def test_a_body_that_may_not_wait_keeps_short_loops_on_the_device(run, lowered):
    lowered.gpu.is_waiting_allowed = False
    assert run(SWEEPS, 40, 200, np.arange(40.0) % 7) == (400, 0)


def test_serial_code_with_rows_of_pointers_runs_on_copies(device):
    function = c_function("""
    void rows(int n, const double *from, double *u, double *none, double &last) {
        double **row = (double **)malloc(n * sizeof *row);
        for (int i = 0; i < n; i++) row[i] = i ? row[i - 1] + n : u;
        for (int i = 1; i < n; i++) last = row[i][1] = row[i - 1][1] + from[i];
        free(row);
    }""")
    u = np.ones(9)
    assert device.call(function, 3, u, u, np.ones(0), 0.0, rule="cost") == 3
    assert u.tolist() == [1, 1, 1, 1, 2, 1, 1, 3, 1]
    assert function._translation.gpu.is_quicker_on_copies
