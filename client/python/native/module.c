/* The module, its handles and errors, and the connection. */
#include "client/python/native/native.h"

static const char *const kind_names[] = {
    [CONNECTION] = "gpustage.connection", [READER] = "gpustage.reader",
    [PRODUCER] = "gpustage.producer",     [BUFFER] = "gpustage.buffer",
    [STREAM] = "gpustage.stream",         [MARKER] = "gpustage.marker",
};

static PyObject *overwritten_error;

PyObject *raise_error(int code) {
    const char *text = gpustage_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    if (!message)
        return NULL;

    if (code == -EINVAL || code == -ERANGE) {
        PyErr_SetObject(code == -EINVAL ? PyExc_ValueError : PyExc_IndexError, message);
    } else {
        PyObject *value = Py_BuildValue("iO", -code, message);
        if (value)
            PyErr_SetObject(code == -EOVERFLOW ? overwritten_error : PyExc_OSError, value);
        Py_XDECREF(value);
    }
    Py_DECREF(message);
    return NULL;
}

static void close_handle(enum kind kind, void *handle, const gpustage *connection) {
    if (check_process() < 0)
        return;
    switch (kind) {
    case CONNECTION:
        gpustage_disconnect(handle);
        break;
    case READER:
        gpustage_reader_close(handle);
        break;
    case PRODUCER:
        gpustage_producer_close(handle);
        break;
    case BUFFER:
        gpustage_buffer_close(handle);
        break;
    case STREAM:
        stream_free(connection->device, handle);
        break;
    case MARKER:
        marker_free(connection->device, handle);
        break;
    }
}

static const gpustage *connection_in(PyObject *capsule) {
    return capsule ? PyCapsule_GetPointer(capsule, kind_names[CONNECTION]) : NULL;
}

static void destroy(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    void *handle = PyCapsule_GetPointer(capsule, name);
    PyObject *parent = PyCapsule_GetContext(capsule);
    const gpustage *connection = connection_in(parent);
    enum kind kind = CONNECTION;

    while (kind < MARKER && kind_names[kind] != name)
        kind++;
    PyThreadState *thread = PyEval_SaveThread();
    close_handle(kind, handle, connection);
    PyEval_RestoreThread(thread);
    Py_XDECREF(parent);
}

PyObject *wrap(enum kind kind, void *handle, PyObject *connection) {
    PyObject *capsule = PyCapsule_New(handle, kind_names[kind], destroy);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_XNewRef(connection));
    else
        close_handle(kind, handle, connection_in(connection));
    return capsule;
}

static int unwrap(enum kind kind, PyObject *object, void *out) {
    return (*(void **)out = PyCapsule_GetPointer(object, kind_names[kind])) != NULL;
}

int as_connection(PyObject *object, void *out) {
    return unwrap(CONNECTION, object, out);
}

int as_reader(PyObject *object, void *out) {
    return unwrap(READER, object, out);
}

int as_producer(PyObject *object, void *out) {
    return unwrap(PRODUCER, object, out);
}

int as_buffer(PyObject *object, void *out) {
    *(void **)out = NULL;
    return object == Py_None || unwrap(BUFFER, object, out);
}

int as_marker(PyObject *object, void *out) {
    return unwrap(MARKER, object, out);
}

int as_address(PyObject *object, void *out) {
    *(void **)out = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

int as_stream(PyObject *object, void *out) {
    return PyCapsule_CheckExact(object) ? unwrap(STREAM, object, out) : as_address(object, out);
}

static int as_number(PyObject *object, uint64_t most, uint64_t *out) {
    PyObject *number = PyNumber_Index(object);
    if (!number)
        return 0;
    *out = PyLong_AsUnsignedLongLong(number);
    Py_DECREF(number);
    if (!PyErr_Occurred() && *out <= most)
        return 1;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "%R is not between 0 and %llu", object, (py_unsigned)most);
    return 0;
}

int as_size(PyObject *object, void *out) {
    return as_number(object, UINT64_MAX, out);
}

int as_count(PyObject *object, void *out) {
    uint64_t count = 0;
    int fits = as_number(object, UINT32_MAX, &count);
    *(uint32_t *)out = (uint32_t)count;
    return fits;
}

FUNCTION(open_connection) {
    const char *directory;
    gpustage *connection;

    PARSE("y", &directory);
    CALL(gpustage_connect(directory, &connection));
    return Py_BuildValue("sN", gpustage_gpu_id(connection), wrap(CONNECTION, connection, NULL));
}

/* Only on a new connection, which has not opened the daemon's GPU yet. */
FUNCTION(use_gpu) {
    gpustage *connection;
    const char *gpu;

    PARSE("O&s", as_connection, &connection, &gpu);
    CALL(device_open(gpu, &connection->device));
    return PyUnicode_FromString(connection->device->id);
}

FUNCTION(request) {
    AUTO_FREE char *reply = NULL;
    gpustage *connection;
    const char *text;

    PARSE("O&s", as_connection, &connection, &text);
    CALL(gpustage_request(connection, text, &reply));
    return PyUnicode_FromString(reply);
}

FUNCTION(gpu_index) {
    gpustage *connection;

    PARSE("O&", as_connection, &connection);
    return PyLong_FromLong(CALL(gpustage_gpu_index(connection)));
}

FUNCTION(copy_bytes) {
    gpustage *connection;
    void *to, *from;
    uint64_t size;

    PARSE("O&O&O&O&", as_connection, &connection, as_address, &to, as_address, &from, as_size,
          &size);
    CALL(gpustage_memcpy(connection, to, from, size));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit__gpustage(void);

PyMODINIT_FUNC PyInit__gpustage(void) {
    static PyMethodDef methods[] = {
        METHOD(open_connection), METHOD(use_gpu),    METHOD(request),
        METHOD(gpu_index),       METHOD(copy_bytes), {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_gpustage", NULL, -1, methods};
    PyMethodDef *parts[] = {buffer_methods, dlpack_methods, feed_methods, stream_methods};

    overwritten_error = PyErr_NewExceptionWithDoc(
        "gpustage.OverwrittenError", "A window was overwritten while in use: discard its results.",
        PyExc_OSError, NULL);
    PyObject *module = overwritten_error ? PyModule_Create(&definition) : NULL;
    bool made = module &&
                PyModule_AddObjectRef(module, "OverwrittenError", overwritten_error) == 0 &&
                PyModule_AddStringConstant(module, "version", gpustage_version()) == 0;
    for (size_t i = 0; made && i < COUNT_OF(parts); i++)
        made = PyModule_AddFunctions(module, parts[i]) == 0;
    if (!made)
        Py_CLEAR(module);
    return module;
}
