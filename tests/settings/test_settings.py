"""The environment variables, and which device a directive goes to."""

import sys
import threading
import warnings

import numpy as np
import pytest
from held import N, bump
from support import run_python

import offload as ol
from offload import settings
from offload.backends import discovery
from offload.runtime import state

pytestmark = pytest.mark.emulated
where = ol.offload(lambda *operands: ol.device_number())


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for pair in settings._LAUNCHERS:
        monkeypatch.delenv(pair[0], raising=False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BACKEND", "phi"),
        ("DEVICES", "0;1"),
        ("DEVICES", "-1"),
        ("EMULATED_DEVICES", "0"),
        ("EMULATED_DEVICES", "two"),
        ("EMULATED_SEED", "x"),
        ("MEMORY_LIMIT", "2X"),
        ("MEMORY_LIMIT", "-1G"),
        ("MEMORY_LIMIT", "9" * 400),
        ("INIT", "later"),
        ("REPORT", "4"),
        ("CHECK", "2"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_value_is_an_error_that_names_the_variable(name, value, monkeypatch):
    monkeypatch.setenv(f"OFFLOAD_{name}", value)
    with pytest.raises(ol.OffloadError, match=f"OFFLOAD_{name}="):
        where()
    monkeypatch.setenv(f"OFFLOAD_{name}", "emulated" if name == "BACKEND" else "")
    assert where() == 0


def test_sizes():
    texts = ("512M", "2G", "1.5k", " 3 GiB", "64mb", "100", "7B")
    sizes = [512 << 20, 2 << 30, 1536, 3 << 30, 64 << 20, 100, 7]
    assert list(map(settings.parse_size, texts)) == sizes


def test_settings_are_read_at_first_use_and_again_after_shutdown(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    assert len(ol.devices()) == 2
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "4")
    monkeypatch.setenv("OFFLOAD_DEVICES", "3, 1,9")
    assert [device.physical_number for device in ol.devices()] == [0, 1]
    ol.shutdown()
    assert [(d.number, d.physical_number) for d in ol.devices()] == [(0, 3), (1, 1)]


def test_shutdown_waits_and_releases_everything():
    threads = set(threading.enumerate())
    a, named = np.zeros(N), ol.allocate("d", N)
    ol.offload_transfer(nocopy=ol.Var(kept := np.zeros(N), ol.ALLOC))
    job = bump.options(signal="t", detach=True)(a)
    ol.shutdown()
    assert (a == 1).all() and job.done() and set(threading.enumerate()) <= threads
    assert ol.stats().bytes_reserved == 0 and not ol.is_present(kept)
    ol.allocate("d", 3)
    for use in (named.read, named.free, named[:2].read, lambda: bump(named)):
        with pytest.raises(ol.NotPresentError):
            use()
    with pytest.raises(ol.SignalError):
        ol.offload_wait("t")
    bump.options(wait=job)(a)
    assert (a == 2).all()


def test_shutdown_waits_for_another_threads_call(latch):
    gate, inside, a = latch(), threading.Event(), np.zeros(N)

    @ol.offload
    def slow(a, steps):
        steps()
        a += 1

    thread = threading.Thread(target=slow, args=(a, lambda: (inside.set(), gate.hold())))
    thread.start()
    inside.wait()
    threading.Timer(0.03, gate.open).start()
    ol.shutdown()
    assert (a == 1).all()
    thread.join()


def test_targets_wrap_around(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    targets = (1, 5, "mic:2", "cuda:4", "mic", np.int64(7))
    assert [where.options(target=target)() for target in targets] == [1, 2, 2, 1, 0, 1]
    for target in ("gpu:0", -2, 1.5, True, np.zeros(4)):
        with pytest.raises(ol.ClauseError, match="target"):
            ol.offload_transfer(target=target)


def test_the_default_device_in_order_of_precedence(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "5")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "1")
    assert where() == 1
    ol.set_default_target("mic:2")
    assert where() == 2
    with ol.resident(target=0), ol.resident(target=3):
        assert where() == 3
        assert where(ol.allocate(None, 1, target=4)) == 4
    ol.set_default_target(None)
    assert where() == 1


@pytest.mark.parametrize(
    ("rank", "size", "ranks"),
    [
        ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "8"),
        ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "8"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "8"),
        ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "8"),
        ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "8(x2),3"),
    ],
)
def test_a_launchers_local_rank_chooses_the_device(rank, size, ranks, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "4")
    monkeypatch.setenv("SLURM_LOCALID", "0")  # as under mpirun in a batch job
    monkeypatch.setenv(rank, "6")
    monkeypatch.setenv(size, ranks)
    assert where() == 2 and state.current().settings.local_size == 8


@pytest.mark.parametrize(("name", "value"), [("DEVICES", "none"), ("BACKEND", "cuda")])
def test_with_no_device(name, value, monkeypatch):
    monkeypatch.setattr(discovery, "_DRIVER_FILES", ())
    monkeypatch.setenv(f"OFFLOAD_{name}", value)
    status = ol.Status()
    assert ol.devices() == [] and ol.pinned_empty(3).shape == (3,)
    for signal in (None, True):
        with pytest.raises(ol.DeviceUnavailableError, match=f"OFFLOAD_{name}"):
            where.options(status=status, signal=signal)()
    assert where.options(optional=True, status=status, signal="t")().result() == -1
    assert (status.result, status.device_number) == (2, -1) and ol.signaled("t")


@pytest.mark.parametrize(("init", "started"), [("", 1), ("on_offload_all", 3), ("on_start", 3)])
def test_how_many_devices_the_first_directive_starts(init, started, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    monkeypatch.setenv("OFFLOAD_INIT", init)
    where()
    runtime = state.current()
    runtime.scheduler.deferrals.workers.finish()
    assert sum(device.backend is not None for device in runtime.devices.values()) == started
    ol.init()
    assert sum(device.backend is not None for device in runtime.devices.values()) == 3


def test_on_start_begins_at_import():
    program = """
        from offload.runtime import state
        state._current.scheduler.deferrals.workers.finish()
        print(len(state._current.devices))
    """
    done = run_python(program, OFFLOAD_INIT="on_start", OFFLOAD_EMULATED_DEVICES="2")
    assert (done.stdout, done.stderr) == ("2\n", "")


@pytest.fixture
def gpu_without_cupy(monkeypatch):
    monkeypatch.setattr(discovery, "_DRIVER_FILES", (__file__,))
    monkeypatch.setattr(discovery, "_driver_version", lambda: 13)
    monkeypatch.setattr(discovery, "_warned", False)
    monkeypatch.setitem(sys.modules, "offload.backends.cuda.platform", None)
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    monkeypatch.delenv("OFFLOAD_BACKEND")


def test_a_gpu_without_a_working_cupy_gives_one_warning(gpu_without_cupy):
    a = np.zeros(N)
    with pytest.warns(RuntimeWarning, match="pip install .cupy-cuda13x") as caught:
        for _ in range(2):
            ol.offload_transfer(in_=ol.Var(a, ol.ALLOC), signal=True).wait()
            assert where() == 0 and ol.devices()[0].backend == "emulated"
            ol.shutdown()
    assert len(caught) == 1


def test_asking_for_cuda_without_cupy_says_how_to_install_it(gpu_without_cupy, monkeypatch):
    monkeypatch.setenv("OFFLOAD_BACKEND", "cuda")
    late = ol.offload_transfer(signal=True)  # issued before anyone knows
    for attempt in (late.wait, where):
        with pytest.raises(ol.DeviceUnavailableError, match="cupy-cuda13x"):
            attempt()


def test_a_driver_with_no_gpu_gives_no_warning(gpu_without_cupy, monkeypatch):
    monkeypatch.setattr(discovery, "_driver_version", lambda: 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert where() == 0


def test_a_driver_that_does_not_start_gives_a_warning(gpu_without_cupy, monkeypatch):
    monkeypatch.setattr(discovery, "_driver_version", lambda: 0)
    monkeypatch.setattr(discovery, "_failure_to_start", lambda: "CUDA_ERROR_NOT_INITIALIZED")
    with pytest.warns(RuntimeWarning, match="emulated device.*NOT_INITIALIZED.*fork"):
        assert where() == 0


def test_a_slurm_batch_script_is_one_rank(monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv("SLURM_TASKS_PER_NODE", "32")
    assert state.current().settings.local_size == 1
