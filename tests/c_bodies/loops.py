"""Generates OpenMP loops from a seed, and compares what they leave with gcc's build of them.

Every loop has a result that OpenMP defines: it has no race, and it does not depend on the number
of threads unless it fixes that number. Reals hold small multiples of 1/4, so sums are exact.

    python -m c_bodies.loops FIRST COUNT      (from tests/) tries COUNT batches on the GPU, if any
"""

import ctypes
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from offload import c_function

BATCH = 25
SIZE = 4096  # Each array has so many elements. No index passes 200 in either direction.
ARGUMENTS = "int n, int m, int shift, int yes, long *x, double *d, long *out"
INDEX_TYPES = ("int", "long", "unsigned", "size_t", "short", "unsigned char", "signed char")
NUMBER_TYPES = (*INDEX_TYPES, "unsigned short", "float", "double")
PRELUDE = """
#include <math.h>
#include <omp.h>
#include <stdlib.h>
static long mix(long a, long b) { return (a * 31 + b) % 1009; }
static void add_to(long *p, long by) { *p += by; }
static double max(double a, double b) { return fabs(a) > fabs(b) || (a == -b && a > b) ? a : b; }
"""


class Loop:
    """One function. `p` and `q` point into `x`, so they may overlap, and `d` has reals."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.before, self.clauses, self.body, self.after = [], [], [], []
        self.variables = self.slots = 0
        self.may_be_dynamic = True
        kind = self.pick(
            "for", "for", "for", "region", "plain", "plain", "in_order", "team", "nest"
        )
        self.text = f"static void loop_{seed}({ARGUMENTS}) {{\n{getattr(self, f'_{kind}')()}\n}}\n"

    def pick(self, *options):
        return self.random.choice(options)

    def head(self, index="i", may_be_odd=False):
        """A loop's head. An odd one is defined by C, but is not in OpenMP's canonical form."""
        type_ = self.pick(*INDEX_TYPES)
        is_signed = not type_.startswith(("unsigned", "size_t"))
        step = self.pick(1, 1, 1, 2, 3, 7, "m")
        low = self.pick(0, 1, 5, *[-4] * is_signed)
        high = self.pick("n", "n - 1", "(long)n", "(short)n", 60)
        self.before.append(f"{type_} {index} = 99;")
        if may_be_odd and self.pick(0, 0, 1):
            self.before.pop()
            type_, head = self.pick(
                ("size_t", "{i} = n - 1; {i} < (size_t)n; {i}--"),
                ("int", "{i} = -1; {i} < (size_t)n; {i}++"),
                ("int", "{i} = -3; {i} < n * 0.5; {i}++"),
                ("unsigned char", "{i} = 250; {i} != 7; {i}++"),
                ("unsigned", "{i} = n; {i} > 0; {i} += -1"),
                ("long", "{i} = n; {i} >= 2.5; {i} -= 2"),
            )
            self.before.append(f"{type_} {index} = 99;")
            return f"for ({head.format(i=index)})"
        if self.pick(0, 0, 1):
            low = low if is_signed else 8
            # GCC 12 miscounts a falling loop over these types, if its schedule is dynamic.
            self.may_be_dynamic &= type_ not in ("unsigned char", "unsigned")
            test = self.pick(f"{index} > {low}", f"{index} >= {low}", f"{low} < {index}")
            move = self.pick(f"{index} -= {step}", f"{index} = {index} - {step}")
            return f"for ({index} = {self.pick('n', 60)}; {test}; {move})"
        high = high if is_signed or high != "n - 1" else "n"
        test = self.pick(f"{index} < {high}", f"{index} <= {high}", f"{high} > {index}")
        move = (
            f"{index}++"
            if step == 1
            else self.pick(f"{index} += {step}", f"{index} = {step} + {index}")
        )
        return f"for ({index} = {low}; {test}; {move})"

    def variable(self, type_, value, is_result=True):
        self.variables += 1
        name = f"v{self.variables}"
        self.before.append(f"{type_} {name} = {value};")
        if is_result:
            self.keep(f"{name} * 4" if type_ in ("float", "double") else name)
        return name

    def keep(self, value):
        self.slots += 1
        self.after.append(f"out[{self.slots}] = {value};")

    def value(self, is_real=False):
        """An expression over the index and over data that no iteration writes."""
        if is_real:
            return self.pick("d[i + 8]", "d[i + 8] - 3", "fabs(d[i + 9])", "(i % 5) * 0.25")
        return self.pick(
            "in[i]", "in[i] % 7", "mix(in[i], i)", "(i & 3)", "in[i] / 3 - 40", "abs(d[i + 8])"
        )

    # Parts of a parallel loop's body

    def store(self):
        row = 300 * len(self.body)
        target = self.pick(f"p[i + {row}]", f"*(p + {row} + i)", f"p[{row} + 130 - i]")
        return self.pick(
            f"{target} = {self.value()};",
            f"{target} += {self.value()};",
            f"add_to(&{target}, {self.value()});",
            f"if (in[i] % 3) {target} ^= {self.value()};",
            f"{{ long t[m + 1]; t[0] = i; t[m] = {self.value()}; {target} = t[0] - t[m]; }}",
        )

    def reduction(self):
        sign = self.pick("+", "+", "-", "*", "min", "max", "&", "|", "^", "&&", "||")
        type_ = self.pick(*(NUMBER_TYPES if sign in ("+", "-", "min", "max") else INDEX_TYPES))
        type_ = "unsigned" if sign == "*" else type_
        name, value = (
            self.variable(type_, self.pick(0, 1, 5)),
            self.value(type_ in ("float", "double")),
        )
        self.clauses.append(f"reduction({sign} : {name})")
        if sign in ("min", "max"):
            value, test = f"({type_})({value})", "<" if sign == "min" else ">"
            return self.pick(
                f"if ({value} {test} {name}) {name} = {value};",
                f"{name} = {name} {test} {value} ? {name} : {value};",
            )
        if len(sign) == 2 and "mix" in value:
            value = "in[i] % 3"  # Whether a call is made would depend on the number of threads.
        forms = [f"{name} = {name} {sign} ({value});"]
        return self.pick(*forms, *[f"{name} {sign}= {value};"] * (len(sign) == 1))

    def sharing(self):
        clause = self.pick(
            "private", "firstprivate", "lastprivate", "conditional", "shared", "linear"
        )
        name, row = self.variable(self.pick("int", "long"), 11), 300 * len(self.body)
        if clause == "conditional":
            self.clauses.append(f"lastprivate(conditional : {name})")
            self.may_be_dynamic = False  # GCC 12 then keeps a different value from run to run.
            return f"if (in[i] % 4 == 1) {name} = i;"
        self.clauses.append(f"linear({name} : 2)" if clause == "linear" else f"{clause}({name})")
        if clause == "shared":
            return f"if (i == 7) {{ {name} = in[i]; p[{row}] = {name} + 1; }}"
        if clause == "linear":
            return f"p[i + {row}] = {name}; {name} += 2;"
        if clause == "firstprivate":
            return f"p[i + {row}] = {name} + i;"
        return f"{name} = {self.value()}; p[i + {row}] = {name};"

    def atomic(self):
        type_, sign = self.pick(*NUMBER_TYPES), self.pick("+", "-")
        is_real = type_ in ("float", "double")
        name, row = self.variable(type_, 100), 300 * len(self.body)
        sign = sign if is_real else self.pick(sign, "|", "&", "^")
        return '_Pragma("omp atomic") ' + self.pick(
            f"{name} {sign}= {self.value(is_real)};",
            f"{name}++;",
            f"{name} *= 0.5;" if not is_real else f"{name} = {name} + 1;",
            f"{name} = 7 - {name};",
            f"p[{row} + in[i] % 5] {sign}= {self.value()};",
        )

    def critical(self):
        one, other = self.variable("long", 3), self.variable("double", 1)
        key = "in[i] * 1000 + i"  # No two iterations have the same key.
        return '_Pragma("omp critical") ' + self.pick(
            f"{{ {one} += {self.value()}; {other} = fmin({other}, {self.value(True)}); }}",
            f"if (in[i] % 9 == 0) {one} = 0;",
            f"if ({key} > {one}) {{ {one} = {key}; {other} = d[i + 8]; }}",
            f"{other} = max({other}, {self.value(True)});",
            f"{{ {one}++; {other} += {one}; }}",
        )

    def fill(self, *parts):
        for _ in range(self.pick(1, 2, 3)):
            self.body.append(self.pick(*parts)())

    def finish(self, code):
        start = "long *p = x + 300, *q = p + shift; const long *in = x + 3000;"
        return "\n".join([start, *self.before, code, *self.after])

    def block(self):
        return "{\n" + "\n".join(self.body) + "\n}"

    def schedule(self):
        return self.pick(
            "",
            "",
            "schedule(static)",
            *["schedule(dynamic, 3)", "schedule(guided)"] * self.may_be_dynamic,
        )

    # Whole functions

    def _for(self):
        head = self.head()
        self.fill(self.store, self.reduction, self.sharing, self.atomic, self.critical)
        extra = self.pick("", "", "if(yes)", "num_threads(4)", "lastprivate(i)")
        if "conditional" in " ".join(self.clauses) or "linear" in " ".join(self.clauses):
            extra = ""
        # The value of a lastprivate variable is not specified after a loop that never runs.
        pragma = f"#pragma omp parallel for {' '.join(self.clauses)} {self.schedule()} {extra}"
        self.keep("i")
        return self.finish(f"{pragma}\n{head} {self.block()}")

    def _region(self):
        head, total = self.head(), self.variable("long", 5)
        self.fill(self.store, self.reduction, self.atomic)
        self.body.append(f"mine += {self.value()};")
        merge = self.pick("atomic", "critical")
        return self.finish(
            f"#pragma omp parallel {self.pick('', 'num_threads(5)', 'if(yes)')}\n"
            "{ long mine = 0;\n"
            f"#pragma omp for {' '.join(self.clauses)} {self.pick('', 'nowait')}\n"
            f"{head} {self.block()}\n#pragma omp {merge}\n{total} += mine;\n}}"
        )

    def dependent(self):
        """A statement that may depend on other iterations, by its indices or through aliasing."""
        left = self.pick(
            "p[i]", "p[2 * i]", "p[i + 1]", "p[i / 2]", "p[m * i]", "p[90 - i]", "q[i]"
        )
        right = self.pick(
            "p[i]", "q[i]", "p[i - 1]", "p[2 * i + 1]", "p[i + m]", "p[in[i] % 9]", "in[i]"
        )
        name = self.variable(self.pick("long", "unsigned char"), 2)
        return (
            self.pick(
                *[f"{left} = mix({right}, i);"] * 4,
                f"{name} = {right}; {left} += {name};",
                f"{left} = {name}; {name} = {right};",
                f"{name} += {right};",
                f"if (in[i] % 2) {name} = i;",
                f"{{ unsigned char at = i * 5; p[at] += {right}; }}",
            )
            .replace("p[2 * i]", "p[2 * (long)i]")
            .replace("[90 - i]", "[90 - (long)i]")
            .replace("[i - 1]", "[(long)i - 1]")
        )

    def _plain(self):
        head = self.head(may_be_odd=True)
        self.fill(self.dependent)
        self.keep("i")
        return self.finish(f"{head} {self.block()}")

    def _in_order(self):
        """An OpenMP loop whose clauses make some or all of its iterations run in order."""
        clause = self.pick(
            "if(!yes)", "num_threads(1)", "schedule(dynamic, 4)", "schedule(static, 4)"
        )
        if "schedule" in clause:
            body = self.pick("p[i / 4] = mix(p[i / 4], in[i]);", "if (i % 4) p[i] += p[i - 1];")
            return self.finish(
                f"#pragma omp parallel for {clause}\nfor (int i = 0; i < n; i++) {body}"
            )
        head = self.head()
        self.fill(self.dependent)
        return self.finish(f"#pragma omp parallel for {clause}\n{head} {self.block()}")

    def _team(self):
        size, head, total = self.pick(1, 3, 6, 40), self.head(), self.variable("long", 1)
        clauses = f"schedule(static{self.pick('', ', 1', ', 5')}) {self.pick('', 'nowait')}"
        parts = [
            f"p[me] = mix(me, omp_get_num_threads()); {total} += me;",
            "for (int k = n * me / all; k < n * (me + 1) / all; k++) p[300 + k] = in[k] + me;",
            f"\n#pragma omp for {clauses}\n{head} p[600 + i] = me;",
            f"\n#pragma omp for\n{head} p[900 + i] += in[i] * all;",
            "p[100 + me] = me * me;\n#pragma omp barrier\np[200 + me] = p[100 + (me + 1) % all];",
            "\n#pragma omp critical\n{ p[1500]++; p[1501] += p[1500]; }",
            "\n#pragma omp single\np[1502] += all;",
            "\n#pragma omp master\np[1503] += me + 1;",
        ]
        self.body = self.random.sample(parts, self.pick(1, 2, 3))
        self.body.insert(0, "int me = omp_get_thread_num(), all = omp_get_num_threads();")
        pragma = f"#pragma omp parallel num_threads({size}) reduction(+ : {total})"
        return self.finish(f"{pragma}\n{self.block()}")

    def _nest(self):
        width, last = self.pick("m + 9", "12", "m", "shift"), self.pick("9", "m", "i")
        left = f"p[i * ({width}) + j]"
        pragma = self.pick("", "", "private(j)", "collapse(2)" if last != "i" else "")
        if pragma:  # The pragma promises that rows do not overlap.
            left, pragma = "p[i * (m + 12) + j]", f"#pragma omp parallel for {pragma}"
            rights = ["in[i + j]", left, *["p[i * (m + 12) + j / 2]"] * ("private" in pragma)]
        else:
            rights = ["in[i + j]", left, f"q[i * ({width}) + j]", f"p[j * ({width}) + i]", "p[j]"]
        self.before.append(f"{self.pick('int', 'long', 'short')} i = 77, j = 78;")
        self.keep("i + j")
        body = f"{left} = mix({self.pick(*rights)}, j);"
        return self.finish(
            f"{pragma}\nfor (i = 0; i < 11; i++) for (j = 0; j < {last}; j++) {body}"
        )


def source(batch):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    calls = "".join(
        f"if (which == {each}) loop_{each}(n, m, shift, yes, x, d, out);\n" for each in seeds
    )
    loops = "".join(Loop(seed).text for seed in seeds)
    return f"{PRELUDE}{loops}void run(int which, {ARGUMENTS}) {{\n{calls}}}\n", seeds


def arguments(seed, trial):
    generator = np.random.default_rng([seed, trial])
    scalars = [(37, 2, 0, 1), (100, 3, 1, 1), (23, 1, -2, 1), (64, 5, 150, 1)][trial]
    x, d = generator.integers(0, 500, SIZE), generator.integers(-40, 40, SIZE) / 4
    return *scalars, x, d, np.zeros(16, np.int64)


def disagreements(batch, devices):
    """The text of each loop of a batch whose results on some device differ from gcc's."""
    text, seeds = source(batch)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "loops.so")
        command = ["gcc", "-fopenmp", "-w", "-shared", "-fPIC", "-x", "c", "-", "-o", built, "-lm"]
        subprocess.run(command, input=text, text=True, check=True)
        original = ctypes.CDLL(str(built))
    original.omp_set_num_threads(3)
    function, found = c_function(text), {}
    for seed, trial in ((seed, trial) for seed in seeds for trial in range(4)):
        expected = arguments(seed, trial)
        original.run(
            seed, *expected[:4], *(ctypes.c_void_p(each.ctypes.data) for each in expected[4:])
        )
        for device, rule in [(each, rule) for each in devices for rule in each.rules]:
            actual = arguments(seed, trial)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "In the C source")
                device.call(function, seed, *actual, rule=rule)
            if not all(map(np.array_equal, actual, expected)):
                where = f"{type(device).__name__}, by {rule}, with {actual[:4]}"
                found.setdefault(seed, f"{where}:\n{Loop(seed).text}")
    return list(found.values())


if __name__ == "__main__":
    from c_bodies import conftest, devices

    import offload

    on_gpu = offload.devices()[0].backend == "cuda"
    chosen = [devices.Host(), devices.Gpu() if on_gpu else devices.Lowered(conftest.lowered_gpu())]
    first, count = map(int, sys.argv[1:])
    failed = [
        each for batch in range(first, first + count) for each in disagreements(batch, chosen)
    ]
    print(
        *failed,
        f"{count * BATCH} loops on {type(chosen[1]).__name__}: {len(failed)} disagree",
        sep="\n",
    )
    sys.exit(bool(failed))
