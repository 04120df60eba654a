/* The usual course of `queues.OnStream.run`, which is on the path of every synchronous call. */
#include <Python.h>

/* `configure` sets these to CuPy's functions. */
static PyObject *get_device, *get_stream, *get_allocator, *set_allocator;
static PyObject *s_malloc, *s_enter, *s_exit, *s_use;

/* Takes the reference to `result`, and gives whether the call that made it succeeded. */
static int succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result != NULL;
}

/* Puts back the caller's stream and allocator. An exception that is on its way stays the one. */
static void leave(PyObject *entered, PyObject *device, PyObject *stream, PyObject *allocator) {
    PyObject *type, *error, *traceback, *now = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    if (succeeded(PyObject_CallOneArg(set_allocator, allocator)) &&
        (!entered || succeeded(PyObject_CallMethodNoArgs(entered, s_exit))))
        now = PyObject_CallOneArg(get_stream, device);
    /* Leaving `with` forgets a stream that the caller had set with `use`. */
    if (now && now != stream) succeeded(PyObject_CallMethodNoArgs(stream, s_use));
    Py_XDECREF(now);
    if (type) PyErr_Restore(type, error, traceback);
}

/* Its arguments are the method in Python, the stream, its device, and then the method's own. */
static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 7) return PyErr_Format(PyExc_TypeError, "expected seven arguments");
    PyObject *stream = args[1], *device = args[2], *after = args[3], *body = args[4];
    PyObject *current = PyObject_CallNoArgs(get_device);
    if (!current) return NULL;
    int is_usual = PyLong_AsLong(current) == PyLong_AsLong(device) && args[6] == Py_False &&
                   PyTuple_CheckExact(after) && !PyTuple_GET_SIZE(after);
    Py_DECREF(current);
    if (!is_usual) return PyObject_Vectorcall(args[0], args + 3, 4, NULL);

    PyObject *malloc = PyObject_GetAttr(args[5], s_malloc);
    PyObject *before = malloc ? PyObject_CallOneArg(get_stream, device) : NULL;
    PyObject *allocator = before ? PyObject_CallNoArgs(get_allocator) : NULL;
    if (allocator && succeeded(PyObject_CallOneArg(set_allocator, malloc))) {
        int has_entered = succeeded(PyObject_CallMethodNoArgs(stream, s_enter));
        if (has_entered) succeeded(PyObject_CallNoArgs(body));
        leave(has_entered ? stream : NULL, device, before, allocator);
    }
    Py_XDECREF(malloc);
    Py_XDECREF(before);
    Py_XDECREF(allocator);
    return PyErr_Occurred() ? NULL : Py_NewRef(after);
}

static PyObject *configure(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOOO", &get_device, &get_stream, &get_allocator, &set_allocator))
        return NULL;
    Py_INCREF(args); /* The tuple keeps them all alive, for as long as the process runs. */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_stream", NULL, -1, functions};

PyMODINIT_FUNC PyInit__stream(void) {
    int has_names = (s_malloc = PyUnicode_InternFromString("malloc")) &&
                    (s_enter = PyUnicode_InternFromString("__enter__")) &&
                    (s_exit = PyUnicode_InternFromString("__exit__")) &&
                    (s_use = PyUnicode_InternFromString("use"));
    return has_names ? PyModule_Create(&definition) : NULL;
}
