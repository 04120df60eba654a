"""`_stream.c` with no GPU, against objects that keep a stream and an allocator as CuPy does."""

import importlib.util

import pytest
from support import run_python

pytestmark = pytest.mark.emulated


@pytest.mark.skipif(
    importlib.util.find_spec("offload.backends.cuda._stream") is None, reason="it was not built"
)
def test_it_restores_the_callers_stream_and_allocator_however_the_body_ends():
    done = run_python("""
        import sys
        from types import SimpleNamespace
        from offload.backends.cuda import _stream

        class Stream:
            def __enter__(self):
                stack.append(self)
                self.use()

            def __exit__(self, *_):
                stack.pop()
                stack[-1].use()

            def use(self):
                now.stream = self

        default, used, ours = Stream(), Stream(), Stream()
        stack, now = [default], SimpleNamespace(stream=used, allocator="theirs", device=0)
        _stream.configure(
            lambda: now.device,
            lambda device: now.stream,
            lambda: now.allocator,
            lambda allocator: setattr(now, "allocator", allocator),
            lambda handle: now.busy,
            modules := {},
            ("torch",),
        )
        scratch = SimpleNamespace(malloc="ours")

        def run(body, after=(), launches=False):
            return _stream.run(lambda *_: "in Python", ours, 0, after, body, scratch, launches)

        def body():
            assert (now.stream, now.allocator) == (ours, "ours")
            if fails:
                raise KeyError

        counts = []
        for fails in (False, True) * 50:
            try:
                assert run(body) == () and not fails
            except KeyError:
                assert fails
            assert (now.stream, now.allocator, stack) == (used, "theirs", [default])
            counts.append([sys.getrefcount(each) for each in (ours, used, scratch, body)])
        assert counts[1] == counts[-1]
        assert run(body, after=(1,)) == run(body, launches=True) == "in Python"

        class Queue:
            _staged = _landing = ()
            handle, _idle, finish = 7, [], _stream.finish

            def _finish(self, after):
                return "in Python"

        queue, now.busy = Queue(), 600
        assert queue.finish(()) == "in Python" and not queue._idle
        now.busy = 0
        assert queue.finish((1,)) == "in Python" and queue.finish(()) == ()
        blocking, before = ["blocking"], sys.getrefcount(queue)
        take = lambda: _stream.idle_queue(lambda: "new", queue._idle, blocking)
        assert take() is queue and take() == "new" and sys.getrefcount(queue) == before - 1
        modules["torch"] = sys
        assert take() == "blocking" and not blocking
        queue._landing = [1]
        assert queue.finish(()) == "in Python"
        now.device = 1
        print(run(body))
    """)
    assert done.stdout == "in Python\n", done.stderr
