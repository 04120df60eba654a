/* The base class of `routine.Routine`. For a ufunc it launches the kernel of a learnt loop.
 *
 * Any other plain call of a ufunc goes to its `_launch`, which makes the same checks in Python and
 * learns the loop. `dispatch._Dispatcher` is this class for an install with no compiler.
 */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *loops; /* It maps the operands' dtypes and types to (kernel, output dtypes). */
    Py_ssize_t inputs;
} Dispatcher;

/* `configure` sets these, and dispatch.py says what they are. */
static PyObject *array, *scalar, *guarded, *watched, *error_state, *quiet, *become, *active;
static PyObject *s_dtype, *s_data, *s_mem, *s_ndim, *s_out, *s_launch, *s_recover, *s_general;
static PyObject *s_is_migrated, *s_host;

static int is_a(PyObject *value, PyObject *type) { return (PyObject *)Py_TYPE(value) == type; }

/* This passes over `Scalar.__getattribute__`, which is in Python and changes neither name. */
static PyObject *attribute(PyObject *x, PyObject *name) { return PyObject_GenericGetAttr(x, name); }

/* Gives a borrowed loop. Gives NULL, with no exception unless a lookup failed, if there is none. */
static PyObject *learnt_loop(Dispatcher *self, PyObject *const *operands, Py_ssize_t count) {
    PyObject *state, *key, *loop;
    if (!self->loops || PyContextVar_Get(error_state, NULL, &state) < 0) return NULL;
    int is_quiet = state == PyList_GET_ITEM(quiet, 0);
    Py_XDECREF(state);
    if (!is_quiet || !(key = PyTuple_New(count))) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *x = operands[i];
        int is_mine = is_a(x, array) || is_a(x, scalar);
        PyObject *item = is_mine ? attribute(x, s_dtype) : Py_NewRef(Py_TYPE(x));
        if (!item) {
            Py_DECREF(key);
            return NULL;
        }
        PyTuple_SET_ITEM(key, i, item);
    }
    loop = PyDict_GetItemWithError(self->loops, key);
    Py_DECREF(key);
    return loop;
}

/* Whether the kernel can write straight to `out`. Gives -1 after an exception. */
static int takes_result(PyObject *out, PyObject *loop) {
    if (!is_a(out, array) || PyDict_GET_SIZE(watched)) return 0;
    PyObject *dtype = PyObject_GetAttr(out, s_dtype);
    if (!dtype) return -1;
    PyObject *made = PyTuple_GET_ITEM(PyTuple_GET_ITEM(loop, 1), 0);
    int same = PyObject_RichCompareBool(dtype, made, Py_EQ);
    Py_DECREF(dtype);
    if (same <= 0) return same;
    PyObject *data = PyObject_GetAttr(out, s_data);
    PyObject *memory = data ? PyObject_GetAttr(data, s_mem) : NULL;
    int answer = memory ? !is_a(memory, guarded) : -1;
    Py_XDECREF(data);
    Py_XDECREF(memory);
    return answer;
}

/* Calls `self.name(first, out, *inputs)`, leaving out `first` if it is NULL. */
static PyObject *in_python(Dispatcher *self, PyObject *name, PyObject *first, PyObject *out,
                           PyObject *const *inputs, Py_ssize_t count) {
    PyObject *args[5] = {(PyObject *)self};
    Py_ssize_t n = 1;
    if (first) args[n++] = first;
    args[n++] = out ? out : Py_None;
    for (Py_ssize_t i = 0; i < count; i++) args[n++] = inputs[i];
    return PyObject_VectorcallMethod(name, args, n, NULL);
}

static PyObject *recover(Dispatcher *self, PyObject *out, PyObject *const *inputs, Py_ssize_t count) {
    if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_OverflowError))
        return NULL;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    PyObject *result = in_python(self, s_recover, error, out, inputs, count);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return result;
}

/* Takes the reference to a new CuPy array, and makes that an `Array` or a `Scalar`. */
static PyObject *as_value(PyObject *result) {
    PyObject *ndim = attribute(result, s_ndim), *none = NULL;
    if (ndim) {
        PyObject *args[] = {result, PyLong_AsLong(ndim) ? array : scalar};
        none = PyObject_Vectorcall(become, args, 2, NULL);
        Py_DECREF(ndim);
    }
    if (!none) Py_CLEAR(result);
    Py_XDECREF(none);
    return result;
}

/* There are one or two inputs, and `out` is NULL if the result is to be a new array. */
static PyObject *launch(Dispatcher *self, PyObject *const *inputs, Py_ssize_t count, PyObject *out) {
    PyObject *loop = Py_XNewRef(learnt_loop(self, inputs, count));
    int is_direct = loop && (!out || takes_result(out, loop) > 0);
    if (!is_direct) {
        Py_XDECREF(loop);
        return PyErr_Occurred() ? NULL : in_python(self, s_launch, NULL, out, inputs, count);
    }
    PyObject *args[3] = {inputs[0], inputs[count - 1]};
    args[count] = out;
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(loop, 0), args, count + !!out, NULL);
    Py_DECREF(loop);
    if (!result) return recover(self, out, inputs, count);
    if (!out) return as_value(result);
    Py_DECREF(result);
    return Py_NewRef(out);
}

static PyObject *apply(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 1 && count != 2) return PyErr_Format(PyExc_TypeError, "expected 1 or 2 inputs");
    return launch((Dispatcher *)self, args, count, NULL);
}

static PyObject *into(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "expected two inputs and an output");
    return launch((Dispatcher *)self, args, 2, args[2]);
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *keywords) {
    Dispatcher *self = (Dispatcher *)object;
    Py_ssize_t count = PyTuple_GET_SIZE(args), named = keywords ? PyDict_GET_SIZE(keywords) : 0;
    PyObject *is_migrated = PyObject_GetAttr(active, s_is_migrated);
    if (!is_migrated) return NULL;
    Py_DECREF(is_migrated);
    if (is_migrated == Py_False && count && count == self->inputs && count <= 2 && named <= 1) {
        PyObject *out = named ? PyDict_GetItem(keywords, s_out) : NULL;
        if (out && PyTuple_CheckExact(out) && PyTuple_GET_SIZE(out) == 1)
            out = PyTuple_GET_ITEM(out, 0); /* NumPy's dispatch protocol always passes a tuple. */
        if (!named || (out && is_a(out, array)))
            return launch(self, &PyTuple_GET_ITEM(args, 0), count, out);
    }
    PyObject *general = attribute(object, is_migrated == Py_False ? s_general : s_host);
    PyObject *result = general ? PyObject_Call(general, args, keywords) : NULL;
    Py_XDECREF(general);
    return result;
}

static PyObject *bind(PyObject *object, PyObject *args) {
    Dispatcher *self = (Dispatcher *)object;
    PyObject *loops;
    if (!PyArg_ParseTuple(args, "O!n", &PyDict_Type, &loops, &self->inputs)) return NULL;
    Py_XSETREF(self->loops, Py_NewRef(loops));
    Py_RETURN_NONE;
}

static void deallocate(PyObject *self) {
    Py_CLEAR(((Dispatcher *)self)->loops);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"apply", (PyCFunction)(void (*)(void))apply, METH_FASTCALL, NULL},
    {"into", (PyCFunction)(void (*)(void))into, METH_FASTCALL, NULL},
    {"_bind", bind, METH_VARARGS, NULL},
    {NULL},
};

static PyTypeObject dispatcher = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "offload.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = deallocate,
    .tp_call = call,
    .tp_methods = methods,
};

static PyObject *configure(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOOO!O!O!OO", &array, &scalar, &guarded, &PyDict_Type, &watched,
                          &PyContextVar_Type, &error_state, &PyList_Type, &quiet, &become,
                          &active))
        return NULL;
    Py_INCREF(args); /* The tuple keeps them all alive, for as long as the process runs. */
    return Py_NewRef(&dispatcher);
}

static PyMethodDef functions[] = {{"configure", configure, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_dispatch", NULL, -1, functions};

PyMODINIT_FUNC PyInit__dispatch(void) {
    const char *texts[] = {"dtype",   "data",     "mem",      "ndim",        "out",
                           "_launch", "_recover", "_general", "is_migrated", "_host"};
    PyObject **names[] = {&s_dtype,  &s_data,    &s_mem,     &s_ndim,        &s_out,
                          &s_launch, &s_recover, &s_general, &s_is_migrated, &s_host};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (!(*names[i] = PyUnicode_InternFromString(texts[i]))) return NULL;
    return PyType_Ready(&dispatcher) < 0 ? NULL : PyModule_Create(&definition);
}
