/* The usual course of three steps that every synchronous call takes: finding an idle queue,
 * `OnStream.run`, and `SynchronousQueue.finish`. Each leaves anything unusual to its Python twin. */
#include <Python.h>

/* `configure` sets these to CuPy's functions. */
static PyObject *get_device, *get_stream, *get_allocator, *set_allocator, *is_busy;
/* It sets these to `sys.modules` and `streams.DEFAULT_STREAM_USERS`. */
static PyObject *modules, *default_stream_users;

#define NAMES(X) \
    X(malloc) X(__enter__) X(__exit__) X(use) X(_staged) X(_landing) X(handle) X(_idle) X(_finish)
#define DECLARE(name) static PyObject *s_##name;
NAMES(DECLARE)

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
        (!entered || succeeded(PyObject_CallMethodNoArgs(entered, s___exit__))))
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
        int has_entered = succeeded(PyObject_CallMethodNoArgs(stream, s___enter__));
        if (has_entered) succeeded(PyObject_CallNoArgs(body));
        leave(has_entered ? stream : NULL, device, before, allocator);
    }
    Py_XDECREF(malloc);
    Py_XDECREF(before);
    Py_XDECREF(allocator);
    return PyErr_Occurred() ? NULL : Py_NewRef(after);
}

/* Its arguments are the function in Python, and the two lists of idle queues. */
static PyObject *idle_queue(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "expected three arguments");
    int blocking = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(default_stream_users); i++)
        blocking |= PyDict_GetItem(modules, PyTuple_GET_ITEM(default_stream_users, i)) != NULL;
    PyObject *idle = args[1 + blocking];
    Py_ssize_t last = PyList_GET_SIZE(idle) - 1;
    if (last < 0) return PyObject_CallNoArgs(args[0]);
    PyObject *queue = PyList_GET_ITEM(idle, last);
    Py_SET_SIZE(idle, last); /* The list's reference passes to the caller. */
    return queue;
}

static int is_empty(PyObject *holder, PyObject *name) {
    PyObject *value = PyObject_GetAttr(holder, name);
    int answer = value && !PyObject_Size(value);
    Py_XDECREF(value);
    return answer;
}

/* Its arguments are the queue and the fences to wait for. It looks at the stream only once. */
static PyObject *finish(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a queue and fences");
    PyObject *queue = args[0], *after = args[1], *handle = NULL, *status = NULL, *idle = NULL;
    if (!PyObject_Size(after) && is_empty(queue, s__staged) && is_empty(queue, s__landing) &&
        (handle = PyObject_GetAttr(queue, s_handle)))
        status = PyObject_CallOneArg(is_busy, handle);
    int is_done = status && !PyObject_IsTrue(status) && (idle = PyObject_GetAttr(queue, s__idle)) &&
                  !PyList_Append(idle, queue);
    Py_XDECREF(handle);
    Py_XDECREF(status);
    Py_XDECREF(idle);
    if (is_done) return Py_NewRef(after);
    return PyErr_Occurred() ? NULL : PyObject_CallMethodOneArg(queue, s__finish, after);
}

static PyObject *configure(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOOOOO!O!", &get_device, &get_stream, &get_allocator,
                          &set_allocator, &is_busy, &PyDict_Type, &modules, &PyTuple_Type,
                          &default_stream_users))
        return NULL;
    Py_INCREF(args); /* The tuple keeps them all alive, for as long as the process runs. */
    Py_RETURN_NONE;
}

static PyMethodDef finish_method = {"finish", (PyCFunction)(void (*)(void))finish, METH_FASTCALL};
static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"idle_queue", (PyCFunction)(void (*)(void))idle_queue, METH_FASTCALL, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_stream", NULL, -1, functions};

PyMODINIT_FUNC PyInit__stream(void) {
#define INTERN(name) \
    if (!(s_##name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    PyObject *function = PyCFunction_New(&finish_method, NULL);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    PyObject *module = method ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "finish", method)) Py_CLEAR(module);
    Py_XDECREF(function);
    Py_XDECREF(method);
    return module;
}
