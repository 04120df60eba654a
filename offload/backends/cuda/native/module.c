/* Makes the library an importable module. Its functions are called through ctypes. */
#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_engine"};

PyMODINIT_FUNC PyInit__engine(void) { return PyModuleDef_Init(&definition); }
