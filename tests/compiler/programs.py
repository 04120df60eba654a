"""A seeded generator of array programs and loop nests.

Statements are drawn blindly and tried in NumPy. Those that raise are mostly dropped, so a program
is valid for its first inputs, and may well fail for inputs of other sizes. The data are small
multiples of a quarter, so that sums come out the same in any order.
"""

import copy
import itertools
import linecache
import math
import random
import textwrap
import warnings

import numpy as np

PARAMETERS = "a, b, c, u, v, w, k, z, n, m, s"
HELPERS = """
def blend(x, y, weight=0.5):
    return weight * x + (1 - weight) * y

def limited(x, top):
    if x > top:
        return top
    return x

def shift(x):
    x[1:] = x[:-1]
"""
_DTYPES = ["f8", "f8", "f8", "f4", "i8", "i4", "u1", "i2"]
_numbers = itertools.count()


def inputs(seed, variation=0):
    """The arguments for a program. A variation has other sizes, and later ones share memory."""
    dtypes = random.Random(seed).choices(_DTYPES, k=6)
    rng = np.random.default_rng([seed, variation])
    n, m = (int(each) for each in rng.integers(*((5, 9), (9, 40), (1, 7))[variation % 3], 2))

    def drawn(dtype, *shape):
        values = rng.integers(0 if dtype == "u1" else -12, 13, shape)
        return (values / 4 if dtype[0] == "f" else values).astype(dtype)

    a, b, c = drawn(dtypes[0], n, m), drawn(dtypes[1], m, n).T, drawn(dtypes[2], n, n)
    u, v, w = drawn(dtypes[3], n), drawn(dtypes[4], 2 * m)[::2], drawn(dtypes[5], n)
    if seed % 4 == 0 and a.dtype.kind == "f":
        a[0, -1] = np.nan
    if variation >= 3:
        b, w = a[::-1] if seed % 2 else a, u if seed % 3 else c[:, 0]
    z = drawn("f8", n) + 1j * drawn("f8", n)
    return [a, b, c, u, v, w, rng.integers(-n, n, n), z, n, m, 0.75]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scope = {"np": np, "math": math}
        exec(HELPERS, self.scope)
        self.values = dict(zip(PARAMETERS.split(", "), inputs(seed), strict=True))
        self.lines = []

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def named(self, *ndims):
        found = [
            name
            for name, value in self.values.items()
            if (value.ndim if isinstance(value, np.ndarray) else 0) in ndims and name not in "ijtz"
        ]
        return self.random.choice(found)

    def attempt(self, text):
        """Keeps a statement if NumPy runs it, and its numbers stay small enough to be exact."""
        values = copy.deepcopy(self.values)
        try:
            with warnings.catch_warnings(action="ignore"):
                exec(text, self.scope, values)
                sizes = [np.abs(np.nan_to_num(np.asarray(x, complex))) for x in values.values()]
        except Exception:
            return False
        if any(size.max(initial=0) > 2000 or size.size > 3000 for size in sizes):
            return False
        if any(getattr(value, "dtype", None) == np.float16 for value in values.values()):
            return False
        self.values = values
        self.lines.append(text)
        return True

    def part(self):
        return self.pick(
            *(":", ":", ":", "1:", ":-1", "1:-1", "2:", ":-2", "::-1", "::2", "-3:", "n - 2 :"),
            *("0", "-1", "1", ":m", "3:0:-1", "None"),
        )

    def view(self):
        name = self.named(1, 2)
        parts = ", ".join(self.part() for _ in range(self.random.randint(1, 2)))
        return self.pick(name, name, f"{name}[{parts}]", f"{name}[{parts}]", f"{name}.T")

    def scalar(self):
        return self.pick("2", "3", "0.5", "-1", "s", "np.float32(1.5)", lambda: self.named(0))

    def array(self, depth):
        if not depth:
            return self.view()
        x, y = self.array(depth - 1), self.pick(self.scalar, lambda: self.array(depth - 1))
        axis = self.pick("0", "-1", "None")
        return self.pick(
            *[lambda: f"({x} {self.pick('+', '-', '*', '+', '//', '%', '&', '<', '==')} {y})"] * 7,
            lambda: f"({y} {self.pick('-', '*', '>=')} {x})",
            lambda: f"np.{self.pick('abs', 'sign', 'floor', 'square', 'negative', 'isnan')}({x})",
            lambda: f"np.{self.pick('maximum', 'minimum', 'logical_and', 'fmod')}({x}, {y})",
            lambda: f"{x}.{self.pick('sum', 'max', 'min', 'any', 'argmax')}(axis={axis})",
            lambda: f"np.{self.pick('sum', 'max')}({x}, axis={axis}, keepdims=True)",
            lambda: f"np.{self.pick('roll', 'repeat')}({x}, {self.pick(1, 2, -3)}, axis={axis})",
            lambda: f"np.{self.pick('hstack', 'vstack', 'concatenate')}(({x}, {y}))",
            lambda: f"{x}.{self.pick('copy()', 'flatten()', 'astype(float)', 'real')}",
            lambda: f"{x}[{self.part()}]",
            *(f"np.where({x} > 0, {x}, {y})", f"({x} @ {y})", f"blend({x}, {y})", f"({x} / 4)"),
            *(f"{x}[k]", f"np.clip({x}, 0, 2)", f"np.triu({x}, 1)", f"np.zeros_like({x})"),
            lambda: f"np.pad({x}, 1, {self.pick('constant', 'edge', 'wrap')!r})",
            *(f"np.diag({x}).copy()", f"{x}.reshape(-1, 1)", f"np.ravel({x})", f"np.flip({x})"),
            *(f"np.outer({x}, {y})", f"({x} ** 2)", f"np.diff({x})", f"{x}[{x} > 0].sum()"),
        )

    def array_statement(self):
        value, name = self.array(self.random.randint(1, 2)), self.pick("p", "q", "r", "u", "a")
        target, other = self.named(1, 2), self.named(1, 2)
        view = f"{target}[{self.part()}{self.pick('', f', {self.part()}')}]"
        return self.pick(
            *(f"{name} = {value}", f"{name} = {value}", f"{name} = {self.view()}"),
            *(f"{view} = {value}", f"{view} = {self.view()}", f"{view} += {value}"),
            *(f"{target} -= {value}", f"{target}[{other} > 0] = {self.scalar()}"),
            f"{target}[{other} < 1] = 2 * {target}[{other} < 1]",
            *(f"shift({target})", f"{target}, {other} = {other}, {target}"),
            *(f"np.add.at({target}, k, {value})", f"np.add({value}, 1, out={target})"),
        )

    def compound_statement(self):
        body = [self.array_statement() for _ in range(self.random.randint(1, 2))]
        head = self.pick(
            "for t in range(3):", "for t in range(n % 3):", f"if {self.view()}.sum() > 0:"
        )
        return head + "\n" + textwrap.indent("\n".join(body), "    ")

    def index(self, counters):
        i, j = self.random.choice(counters), self.random.choice(counters)
        return self.pick(
            *(i, i, i, i, i, counters[-1], f"{i} - 1", f"{i} + 1", f"n - 1 - {i}", "0", "-1"),
            *(f"k[{i}]", f"{i} // 2", f"({i} + {j}) % n", f"2 * {i}", f"{i} - {j}"),
        )

    def element(self, counters, names="abcuvw"):
        name = self.random.choice(names)
        if name in "abc" and self.random.random() < 0.5:
            return f"{name}[{counters[0]}, {counters[-1]}]"
        axes = 2 if name in "abc" else 1
        return f"{name}[{', '.join(self.index(counters) for _ in range(axes))}]"

    def row(self, counters):
        i = self.index(counters)
        return self.pick(
            *(f"c[{i}]", f"c[:, {i}]", f"a[:, {i}]", "u", "w", f"c[{i}, :{counters[0]}]"),
            *(f"w[:{counters[0]}]", f"u[{counters[0]}:]", f"c[{counters[0]}:, {i}]"),
        )

    def number(self, counters, depth=2):
        if not depth:
            simple = self.pick(*counters, "1", "2", "0.5", "s", "total", "count")
            return self.pick(simple, *[lambda: self.element(counters, "abcuvwk")] * 3)
        x, y = (self.number(counters, self.random.randrange(depth)) for _ in range(2))
        return self.pick(
            *[lambda: f"({x} {self.pick('+', '-', '*', '+', '//', '%')} {y})"] * 6,
            *(f"max({x}, {y})", f"min({x}, {y})", f"abs({x})", f"limited({x}, {y})", f"int({x})"),
            *(f"({x} if {y} > 0 else 1)", f"math.floor({x} / 2)", f"({x} * z[0]).imag"),
            lambda: f"({self.row(counters)} @ {self.row(counters)})",
            lambda: f"{self.row(counters)}.sum()",
        )

    def step(self, counters):
        x, test = self.number(counters), f"{self.number(counters, 1)} > {self.number(counters, 0)}"
        target = self.element(counters)
        return self.pick(
            *(f"{target} = {x}", f"{target} = {x}", f"{target} += {x}", f"{target} += {x}"),
            *(f"total += {x}", f"best = max(best, {x})", f"last = {x}\n{target} = last"),
            *(
                f"if {test}:\n    count += 1",
                f"if {test} and {counters[0]} > 1:\n    {target} -= 1",
            ),
            f"if {test}:\n    {self.pick('break', 'continue', 'continue')}",
            f"if {test}:\n    last = {x}\nelse:\n    {target} = 2",
            f"t = 0\nwhile t < 3 and {test}:\n    t += 1\n    {target} += t",
            lambda: f"{self.row(counters)}[...] {self.pick('=', '+=')} {self.row(counters)} * {x}",
        )

    def loop(self, counters=()):
        name = "ij"[len(counters)]
        ends = ["n", "n", "1, n - 1", "min(n, m)", "n - 1, -1, -1", "0, n, 2", "m"]
        ends += ["i", "i + 1, n", "k[i]"] * bool(counters)
        counters = (*counters, name)
        steps = [self.step(counters) for _ in range(self.random.randint(1, 2))]
        if len(counters) == 1 and self.random.random() < 0.6:
            steps[self.random.randrange(len(steps))] = self.loop(counters)
        body = textwrap.indent("\n".join(steps), "    ")
        return f"for {name} in range({self.random.choice(ends)}):\n{body}"

    def write(self, draw, count):
        for _ in range(count):
            any(self.attempt(draw()) for _ in range(50))
        results = [x for x in self.values if x not in "ijt" and self.random.random() < 0.6]
        lines = [*self.lines, f"return ({''.join(f'{x}, ' for x in results)})"]
        return f"def program({PARAMETERS}):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def array_program(seed):
    writer = Writer(seed)
    draws = [writer.array_statement] * 4 + [writer.compound_statement]
    return writer.write(lambda: writer.pick(*draws), 7)


def loop_program(seed):
    writer = Writer(seed)
    writer.attempt("total, count, best, last = 0, 0, -100.0, 0.0")
    return writer.write(writer.loop, 3)


def time_loop_program(seed):
    """Steps of slices, sums and rows inside one loop, where kernels merge and need barriers."""
    writer = Writer(seed)
    writer.attempt(
        "a, c, u, w = a / 1, c / 1, u / 1, w / 1\np, q, r, total = u * 2, c.T + 1, w + u, 0"
    )
    start = len(writer.lines)

    def line():
        name = writer.pick("u", "w", "p", "r", "c[1]", "c[:, -2]", "q[t]", "q[:, t]", "a[:, 0]")
        return f"{name}[{writer.pick(':', ':', '::-1') if whole else writer.pick('1:', ':-1')}]"

    def sheet():
        name = writer.pick("c", "q", "c", "q", "c.T", "q[::-1]")
        parts = [":" if whole else writer.pick("1:", ":-1") for _ in range(2)]
        return f"{name}[{', '.join(parts)}]"

    def step():
        nonlocal whole
        whole = writer.random.random() < 0.6
        part, sign = writer.pick([line], [sheet])[0], writer.pick("=", "=", "+=", "-=")
        value = f"({part()} - {writer.pick(part, line)}) % 4"
        return writer.pick(
            *[f"{part()} {sign} {value}"] * 4,
            f"{line()} {sign} {sheet()}.{writer.pick('sum', 'max')}(axis={writer.pick(0, 1)}) % 4",
            f"{part()} {sign} ({part()} + {part()}.sum()) % 4",
            *(f"{line()} {sign} {sheet()} @ {line()} % 4", f"total += {part()}.max()"),
            *(f"{writer.pick('p', 'r', 'q')} = {value}", "p, r = r, p", "c, q = q, c"),
            *("u[t] = c[t, 1] + total % 2", f"if {line()}.sum() > 3:\n    {part()} = {value}"),
            f"for i in range(n):\n    c[i] {sign} (q[i] * q[i, t] + c[i, :i].sum()) % 4",
            f"for i in range(1, n):\n    q[:, i] {sign} q[:, i - 1] % 2\n    p[:] = q[:, i] - r",
        )

    whole, writer.values["t"] = True, 0
    for _ in range(5):
        any(writer.attempt(step()) for _ in range(50))
    body = textwrap.indent("\n".join(writer.lines[start:]), "    ")
    writer.lines[start:] = [f"for t in range(min(n, 3)):\n{body}"]
    return writer.write(None, 0)


def function_from(text, name="program"):
    """The function that some source defines, in a module whose source can be found."""
    text = f"import math\nimport numpy as np\n{HELPERS}\n{textwrap.dedent(text)}"
    filename = f"<program {next(_numbers)}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    scope = {"__name__": "generated"}
    exec(compile(text, filename, "exec"), scope)
    return scope[name]
