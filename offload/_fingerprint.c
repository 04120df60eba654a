/* `offload.layout.fingerprint`, without the Python objects that NumPy makes for each attribute. */
#include <Python.h>

/* The start of NumPy's PyArrayObject_fields, which its ABI fixes. */
typedef struct {
    PyObject_HEAD
    char *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} Array;

static PyTypeObject *ndarray;

static PyObject *fingerprint(PyObject *module, PyObject *values) {
    if (!PyList_Check(values) && !PyTuple_Check(values))
        return PyErr_Format(PyExc_TypeError, "fingerprint takes a list or a tuple");
    Py_ssize_t count = PySequence_Fast_GET_SIZE(values), words = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        Array *array = (Array *)PySequence_Fast_GET_ITEM(values, i);
        if (Py_IS_TYPE((PyObject *)array, ndarray)) words += 4 + 2 * array->ndim;
    }
    PyObject *key = PyBytes_FromStringAndSize(NULL, words * sizeof(size_t));
    if (!key) return NULL;
    size_t *word = (size_t *)PyBytes_AS_STRING(key);
    for (Py_ssize_t i = 0; i < count; i++) {
        Array *array = (Array *)PySequence_Fast_GET_ITEM(values, i);
        *word++ = (size_t)Py_TYPE((PyObject *)array);
        if (!Py_IS_TYPE((PyObject *)array, ndarray)) continue;
        *word++ = (size_t)array->data;
        *word++ = (size_t)array->dtype;
        *word++ = array->flags;
        *word++ = array->ndim;
        for (int axis = 0; axis < array->ndim; axis++) {
            *word++ = array->shape[axis];
            *word++ = array->strides[axis];
        }
    }
    return key;
}

static PyMethodDef functions[] = {{"fingerprint", fingerprint, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fingerprint", NULL, -1, functions};

PyMODINIT_FUNC PyInit__fingerprint(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    if (!numpy) return NULL;
    ndarray = (PyTypeObject *)PyObject_GetAttrString(numpy, "ndarray");
    Py_DECREF(numpy);
    return ndarray ? PyModule_Create(&definition) : NULL;
}
