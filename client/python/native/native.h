/*
 * _gpustage: the library's calls as Python functions, which the package gpustage wraps.
 *
 * A handle is a capsule that closes with its last reference. Every call and every exported tensor
 * holds one, so nothing is ever closed or unmapped while it is in use.
 */
#pragma once

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "client/lib/connection.h"

/* The type of the format K. */
typedef unsigned long long py_unsigned;

#define FUNCTION(name) static PyObject *name(PyObject *module, PyObject *arguments)
#define METHOD(name)                                                                               \
    { #name, name, METH_VARARGS }

#define PARSE(...)                                                                                 \
    do {                                                                                           \
        if (!PyArg_ParseTuple(arguments, __VA_ARGS__))                                             \
            return NULL;                                                                           \
    } while (0)

/* Makes a library call without the GIL. Gives its result, or returns from the function raising. */
#define CALL(call)                                                                                 \
    ({                                                                                             \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        int result_ = (call);                                                                      \
        PyEval_RestoreThread(thread_);                                                             \
        if (result_ < 0)                                                                           \
            return raise_error(result_);                                                           \
        result_;                                                                                   \
    })

/* Raises the exception for a negative errno, with the library's sentence. */
PyObject *raise_error(int code);

enum kind {
    CONNECTION,
    READER,
    PRODUCER,
    BUFFER,
    STREAM,
    MARKER
};

/* Takes the handle over, even if it fails. A stream and a marker keep their `connection` alive. */
PyObject *wrap(enum kind, void *handle, PyObject *connection);

/* Converters for the format O&. Each gives a pointer, but as_count() a uint32_t. */
int as_connection(PyObject *, void *out);
int as_reader(PyObject *, void *out);
int as_producer(PyObject *, void *out);
int as_buffer(PyObject *, void *out); /* None is NULL */
int as_stream(PyObject *, void *out); /* a number, or a stream of ours */
int as_marker(PyObject *, void *out);
int as_address(PyObject *, void *out);
int as_count(PyObject *, void *out);
/* Gives a uint64_t. Unlike the format K, it refuses what does not fit. */
int as_size(PyObject *, void *out);

extern PyMethodDef buffer_methods[], dlpack_methods[], feed_methods[], stream_methods[];
