/* The usual course of a prepared directive with no temporary operands, at a fraction of the cost.
 *
 * Each function here follows one in Python step by step, and hands over to Python as soon as
 * anything unusual happens. compiled.py says which, and builds the records that these read.
 */
#include <Python.h>

/* `configure` sets these. */
static PyObject *running, *active, *region_target, *generation, *fingerprint, *missed;

#define NAMES(X) \
    X(inside) X(caller) X(state) X(refusal) X(number) X(solo) X(promoted) X(_is_admitting) \
    X(_is_wanted) X(outcome) X(upload) X(run) X(download) X(finish) X(resume) X(end) \
    X(recover) X(handle) X(close)
#define DECLARE(name) static PyObject *s_##name;
NAMES(DECLARE)

/* The fields of `compiled.BodyRecord`, and of `compiled.DirectiveRecord`. */
enum { BODY, FUNCTION, VIEWS, POSITIONS, INSIDE, SERVICES, BODYS_IN_FLIGHT, NEEDS_CHECKS };
enum {
    DIRECTIVE, GENERATION, TARGET, HOLDS_LOCK, WATCHED, SAME_SCALARS, IN_FLIGHT, OPERATIONS, DEAD,
    NEW_QUEUE, UPLOADS, DOWNLOADS, COUNT_COPIES, CALLS_BODY, WORK, SCRATCH, LAUNCHES, SHORTCUT,
};
#define FIELD(index) PyTuple_GET_ITEM(record, index)
#define MOST_ARGUMENTS 32

/* Takes the reference to `result`, and gives whether it is `expected`. NULL is not. */
static int gave(PyObject *result, PyObject *expected) {
    Py_XDECREF(result);
    return result == expected;
}

static int has(PyObject *holder, PyObject *name, PyObject *expected) {
    return gave(PyObject_GetAttr(holder, name), expected);
}

static PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

static PyObject *call_function(PyObject *record) {
    PyObject *solo = PyObject_GetAttr(FIELD(BODYS_IN_FLIGHT), s_solo);
    if (!solo) return NULL;
    PyObject *given = PyTuple_GET_ITEM(solo, 1), *arguments[MOST_ARGUMENTS];
    Py_ssize_t count = PySequence_Fast_GET_SIZE(given);
    memcpy(arguments, PySequence_Fast_ITEMS(given), count * sizeof *arguments);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(FIELD(POSITIONS)); i++) {
        Py_ssize_t position = PyLong_AsSsize_t(PyTuple_GET_ITEM(FIELD(POSITIONS), i));
        arguments[position] = PyList_GET_ITEM(FIELD(VIEWS), i);
    }
    PyObject *value = PyObject_Vectorcall(FIELD(FUNCTION), arguments, count, NULL);
    Py_DECREF(solo);
    return value;
}

/* `PreparedBody.run`, with `run_body` inside it. */
static PyObject *run_body(PyObject *module, PyObject *record) {
    PyObject *value = NULL, *result;
    if (!PyObject_SetAttr(FIELD(BODY), s_outcome, Py_None) &&
        !PyObject_SetAttr(running, s_inside, FIELD(INSIDE)) &&
        !PyObject_SetAttr(active, s_caller, FIELD(SERVICES)))
        value = call_function(record);
    if (value == Py_None && FIELD(NEEDS_CHECKS) == Py_False && has(active, s_state, Py_None) &&
        has(running, s_refusal, Py_None)) {
        result = value;
    } else {
        PyObject *error = value ? Py_NewRef(Py_None) : take_exception();
        PyObject *args[] = {FIELD(BODY), value ? value : Py_None, error};
        result = PyObject_VectorcallMethod(s_resume, args, 3, NULL);
        Py_XDECREF(value);
        Py_DECREF(error);
    }
    /* Ctrl-C may have struck before `resume` could do this. */
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *state = result ? NULL : PyObject_GetAttr(active, s_state);
    if (state && state != Py_None && !gave(PyObject_CallMethodNoArgs(state, s_close), Py_None))
        PyErr_Clear();
    Py_XDECREF(state);
    PyObject_SetAttr(running, s_inside, Py_None);
    PyObject_SetAttr(active, s_caller, Py_None);
    if (!result) PyObject_SetAttr(active, s_state, Py_None);
    PyErr_Restore(type, error, traceback);
    return result;
}

/* `CachedCode.is_current`. */
static int is_current(PyObject *watched) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(watched); i++) {
        PyObject *pair = PyList_GET_ITEM(watched, i), *expected = PyTuple_GET_ITEM(pair, 1);
        PyObject *value = PyObject_CallNoArgs(PyTuple_GET_ITEM(pair, 0));
        int is_same = value && (value == expected || (PyObject *)Py_TYPE(value) == expected);
        Py_XDECREF(value);
        if (!is_same) return 0;
    }
    return 1;
}

/* Takes the reference to `found`, and gives whether it equals `expected`. NULL does not. */
static int equals(PyObject *found, PyObject *expected) {
    int is_equal = found && PyObject_RichCompareBool(found, expected, Py_EQ) > 0;
    Py_XDECREF(found);
    return is_equal;
}

static int passes_guards(PyObject *record, PyObject *values) {
    PyObject *target = NULL;
    return gave(PyObject_CallNoArgs(FIELD(HOLDS_LOCK)), Py_False) &&
           !PyContextVar_Get(region_target, NULL, &target) && equals(target, FIELD(TARGET)) &&
           is_current(FIELD(WATCHED)) &&
           (FIELD(SAME_SCALARS) == Py_None ||
            gave(PyObject_CallOneArg(FIELD(SAME_SCALARS), values), Py_True));
}

/* `InFlight.start_solo`. It runs no Python code, so no other thread can come between its steps. */
static int start_solo(PyObject *record, PyObject *solo) {
    PyObject *in_flight = FIELD(IN_FLIGHT);
    return has(in_flight, s_solo, Py_None) && !PyDict_GET_SIZE(FIELD(OPERATIONS)) &&
           has(in_flight, s__is_admitting, Py_False) && !PyObject_Size(FIELD(DEAD)) &&
           equals(PyObject_GetAttr(generation, s_number), FIELD(GENERATION)) &&
           !PyObject_SetAttr(in_flight, s_solo, solo);
}

/* Takes the reference to `result`, and gives whether the call that made it succeeded. */
static int succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result != NULL;
}

static int queue_copies(PyObject *queue, PyObject *step, PyObject *nothing, PyObject *supply) {
    PyObject *args[] = {queue, nothing, supply};
    return supply == Py_None || succeeded(PyObject_VectorcallMethod(step, args, 3, NULL));
}

static PyObject *end_in_python(PyObject *record, PyObject *queue) {
    return PyErr_Occurred() ? NULL : PyObject_CallMethodOneArg(FIELD(DIRECTIVE), s_end, queue);
}

/* Whether the body's shortcut has done its work. It has not after an exception. */
static int took_shortcut(PyObject *record, PyObject *values, PyObject *queue) {
    if (FIELD(SHORTCUT) == Py_None) return 0;
    PyObject *args[] = {values, PyObject_GetAttr(queue, s_handle)};
    int is_done = args[1] && gave(PyObject_Vectorcall(FIELD(SHORTCUT), args, 2, NULL), Py_True);
    Py_XDECREF(args[1]);
    return is_done;
}

/* The rest of `PreparedDirective.run`, and the usual course of `PreparedDirective.end`. */
static PyObject *run_solo(PyObject *record, PyObject *values, PyObject *queue, PyObject *nothing) {
    PyObject *in_flight = FIELD(IN_FLIGHT), *body = FIELD(CALLS_BODY);
    PyObject *run[] = {queue, nothing, FIELD(WORK), FIELD(SCRATCH), FIELD(LAUNCHES)};
    if (!queue_copies(queue, s_upload, nothing, FIELD(UPLOADS))) return NULL;
    if (body != Py_None && !took_shortcut(record, values, queue) &&
        (PyErr_Occurred() || !succeeded(PyObject_VectorcallMethod(s_run, run, 5, NULL))))
        return NULL;
    if (!has(in_flight, s_promoted, Py_None)) return end_in_python(record, queue);
    if (!queue_copies(queue, s_download, nothing, FIELD(DOWNLOADS))) return NULL;
    if (!succeeded(PyObject_CallMethodOneArg(queue, s_finish, nothing))) return NULL;
    /* No Python code runs from this test until the directive has ended. */
    if (!has(in_flight, s__is_wanted, Py_False)) return end_in_python(record, Py_None);
    PyObject *value = body == Py_None ? Py_NewRef(Py_None) : PyObject_GetAttr(body, s_outcome);
    if (!value || PyObject_SetAttr(in_flight, s_solo, Py_None) ||
        (FIELD(COUNT_COPIES) != Py_None && !succeeded(PyObject_CallNoArgs(FIELD(COUNT_COPIES)))))
        Py_CLEAR(value);
    return value;
}

/* `PreparedDirective.run`. Its arguments are a `DirectiveRecord` and the call's values. */
static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a record and the values");
    PyObject *record = args[0], *values = args[1], *result = NULL;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    PyObject *frame = PyEval_GetFrame() ? (PyObject *)PyEval_GetFrame() : Py_None;
    PyObject *solo = thread ? PyTuple_Pack(4, FIELD(DIRECTIVE), values, thread, frame) : NULL;
    PyObject *nothing = solo ? PyTuple_New(0) : NULL;
    if (nothing && passes_guards(record, values) && start_solo(record, solo)) {
        PyObject *queue = PyObject_CallNoArgs(FIELD(NEW_QUEUE));
        if (!queue || !(result = run_solo(record, values, queue, nothing))) {
            PyObject *error = take_exception();
            PyObject *recover[] = {FIELD(DIRECTIVE), solo, queue ? queue : Py_None, error};
            result = PyObject_VectorcallMethod(s_recover, recover, 4, NULL);
            Py_DECREF(error);
        }
        Py_XDECREF(queue);
    } else if (!PyErr_Occurred()) {
        result = Py_NewRef(missed);
    }
    Py_XDECREF(thread);
    Py_XDECREF(solo);
    Py_XDECREF(nothing);
    return result;
}

/* The start of `Directive.call`. Its arguments are that method, the directive's prepared calls and
 * its arity, and then the four that wrapt passes. */
static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 7) return PyErr_Format(PyExc_TypeError, "expected seven arguments");
    PyObject *cache = args[1], *instance = args[4], *values = args[5], *keywords = args[6];
    if (PyDict_GET_SIZE(cache) && instance == Py_None && PyTuple_CheckExact(values) &&
        PyTuple_GET_SIZE(values) == PyLong_AsSsize_t(args[2]) && !PyObject_Size(keywords) &&
        has(running, s_inside, Py_None)) {
        PyObject *key = PyObject_CallOneArg(fingerprint, values);
        PyObject *replay = key ? Py_XNewRef(PyDict_GetItemWithError(cache, key)) : NULL;
        PyObject *result = replay && replay != Py_None ? PyObject_CallOneArg(replay, values) : NULL;
        Py_XDECREF(key);
        Py_XDECREF(replay);
        if (result && result != missed) return result;
        Py_XDECREF(result);
    }
    return PyErr_Occurred() ? NULL : PyObject_Vectorcall(args[0], args + 3, 4, NULL);
}

static PyObject *configure(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOO!OOO", &running, &active, &PyContextVar_Type, &region_target,
                          &generation, &fingerprint, &missed))
        return NULL;
    Py_INCREF(args); /* The tuple keeps them all alive, for as long as the process runs. */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"run_body", run_body, METH_O, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_replay", NULL, -1, functions};

PyMODINIT_FUNC PyInit__replay(void) {
#define INTERN(name) \
    if (!(s_##name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntMacro(module, MOST_ARGUMENTS)) Py_CLEAR(module);
    return module;
}
