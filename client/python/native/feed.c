/*
 * Readers and producers. A window or a span travels as the bytes of its struct. An acquire appends
 * it to a list, since a returned value would be lost to a KeyboardInterrupt that came meanwhile.
 */
#include "client/python/native/native.h"

#include "client/lib/feed/producer.h"
#include "client/lib/feed/reader.h"

static PyObject *build_info(const struct gpustage_feed_info *info) {
    return Py_BuildValue("KKKKKNN", (py_unsigned)info->page_size, (py_unsigned)info->ring_pages,
                         (py_unsigned)info->slots, (py_unsigned)info->slot_stride,
                         (py_unsigned)info->slot_offset, PyBool_FromLong(info->slots_on_gpu),
                         PyBool_FromLong(info->overwrite));
}

static int copy_struct(PyObject *bytes, void *out, size_t size) {
    if (!PyBytes_Check(bytes) || (size_t)PyBytes_Size(bytes) != size) {
        PyErr_SetString(PyExc_TypeError, "this is not what an acquire gave");
        return 0;
    }
    memcpy(out, PyBytes_AsString(bytes), size);
    return 1;
}

static int as_window(PyObject *object, void *out) {
    return copy_struct(object, out, sizeof(struct gpustage_window));
}

static int as_span(PyObject *object, void *out) {
    return copy_struct(object, out, sizeof(struct gpustage_span));
}

/* Takes the item over. */
static PyObject *append(PyObject *list, PyObject *item) {
    int r = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return r < 0 ? NULL : Py_NewRef(Py_None);
}

FUNCTION(reader_open) {
    const char *feed, *name;
    gpustage_reader *reader;
    gpustage *connection;
    int monitor;

    PARSE("O&szp", as_connection, &connection, &feed, &name, &monitor);
    CALL(gpustage_reader_open(connection, feed, name, monitor ? GPUSTAGE_MONITOR : 0, &reader));
    return wrap(READER, reader, NULL);
}

FUNCTION(reader_leave) {
    gpustage_reader *reader;

    PARSE("O&", as_reader, &reader);
    CALL(reader_detach(reader));
    Py_RETURN_NONE;
}

FUNCTION(reader_info) {
    struct gpustage_feed_info info;
    gpustage_reader *reader;

    PARSE("O&", as_reader, &reader);
    gpustage_reader_info(reader, &info);
    return build_info(&info);
}

FUNCTION(reader_fd) {
    gpustage_reader *reader;

    PARSE("O&", as_reader, &reader);
    return PyLong_FromLong(CALL(gpustage_reader_fd(reader)));
}

static PyObject *build_run(const struct gpustage_run *run) {
    PyObject *header = PyDict_New();

    for (size_t i = 0; header && i < run->keys; i++) {
        PyObject *value = PyUnicode_FromString(run->header[i].value);
        if (!value || PyDict_SetItemString(header, run->header[i].key, value) < 0)
            Py_CLEAR(header);
        Py_XDECREF(value);
    }
    return Py_BuildValue("KKKN", (py_unsigned)run->number, (py_unsigned)run->first_sequence,
                         (py_unsigned)run->start_time_ns, header);
}

FUNCTION(reader_acquire) {
    struct gpustage_window window;
    gpustage_reader *reader;
    uint32_t least, most;
    PyObject *arrived;
    int timeout_ms;

    PARSE("O&O&O&Oi", as_reader, &reader, as_count, &least, as_count, &most, &arrived, &timeout_ms);
    CALL(gpustage_reader_acquire_some(reader, least, most, timeout_ms, &window));
    return append(arrived,
                  Py_BuildValue("y#KKIy#KKKN", &window, (Py_ssize_t)sizeof window,
                                (py_unsigned)window.data, (py_unsigned)window.size, window.flags,
                                window.table, (Py_ssize_t)(window.pages * sizeof *window.table),
                                (py_unsigned)window.missed, (py_unsigned)window.missed_from,
                                (py_unsigned)window.lost_after,
                                window.flags & GPUSTAGE_WINDOW_FIRST ? build_run(window.run)
                                                                     : Py_NewRef(Py_None)));
}

FUNCTION(reader_release) {
    struct gpustage_window window;
    gpustage_reader *reader;
    gpustage_stream stream;
    uint32_t pages;

    PARSE("O&O&O&O&", as_reader, &reader, as_window, &window, as_count, &pages, as_stream, &stream);
    CALL(gpustage_reader_release(reader, &window, pages, stream));
    Py_RETURN_NONE;
}

FUNCTION(reader_seek) {
    gpustage_reader *reader;
    uint64_t value;
    int from;

    PARSE("O&iO&", as_reader, &reader, &from, as_size, &value);
    CALL(gpustage_reader_seek(reader, (enum gpustage_seek)from, value));
    Py_RETURN_NONE;
}

FUNCTION(producer_open) {
    gpustage_producer *producer;
    gpustage *connection;
    int can_wait, replay;
    const char *feed;

    PARSE("O&spp", as_connection, &connection, &feed, &can_wait, &replay);
    unsigned flags = (can_wait ? 0 : GPUSTAGE_CANNOT_WAIT) | (replay ? GPUSTAGE_REPLAY : 0);
    CALL(gpustage_producer_open(connection, feed, flags, &producer));
    return wrap(PRODUCER, producer, NULL);
}

FUNCTION(producer_leave) {
    gpustage_producer *producer;

    PARSE("O&", as_producer, &producer);
    CALL(producer_detach(producer));
    Py_RETURN_NONE;
}

FUNCTION(producer_info) {
    struct gpustage_feed_info info;
    gpustage_producer *producer;

    PARSE("O&", as_producer, &producer);
    gpustage_producer_info(producer, &info);
    return build_info(&info);
}

FUNCTION(producer_fd) {
    gpustage_producer *producer;

    PARSE("O&", as_producer, &producer);
    return PyLong_FromLong(CALL(gpustage_producer_fd(producer)));
}

FUNCTION(producer_start_run) {
    gpustage_producer *producer;
    PyObject *pairs;
    int timeout_ms;

    PARSE("O&O!i", as_producer, &producer, &PyTuple_Type, &pairs, &timeout_ms);
    Py_ssize_t count = PyTuple_Size(pairs);
    AUTO_FREE struct gpustage_key *keys = calloc((size_t)count + 1, sizeof *keys);
    if (!keys)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "ss:header", &keys[i].key, &keys[i].value))
            return NULL;
    CALL(gpustage_producer_start_run(producer, keys, (size_t)count, timeout_ms));
    Py_RETURN_NONE;
}

FUNCTION(producer_stop_run) {
    gpustage_producer *producer;
    int aborted, timeout_ms;

    PARSE("O&pi", as_producer, &producer, &aborted, &timeout_ms);
    CALL(gpustage_producer_stop_run(producer, aborted, timeout_ms));
    Py_RETURN_NONE;
}

FUNCTION(producer_acquire) {
    gpustage_producer *producer;
    struct gpustage_span span;
    PyObject *arrived;
    uint32_t pages;
    int timeout_ms;

    PARSE("O&O&Oi", as_producer, &producer, as_count, &pages, &arrived, &timeout_ms);
    CALL(gpustage_producer_acquire(producer, pages, timeout_ms, &span));
    return append(arrived, Py_BuildValue("y#KI", &span, (Py_ssize_t)sizeof span,
                                         (py_unsigned)span.data, span.pages));
}

FUNCTION(producer_commit) {
    const char *given;
    gpustage_producer *producer;
    struct gpustage_span span;
    gpustage_stream stream;
    Py_ssize_t given_size;
    uint64_t size;

    PARSE("O&O&O&z#O&", as_producer, &producer, as_span, &span, as_size, &size, &given, &given_size,
          as_stream, &stream);
    /* A copy is aligned, and has an entry for every page that the library may look at. */
    AUTO_FREE struct gpustage_page_details *details =
        given ? calloc(span.pages, sizeof *details) : NULL;
    if (given && !details)
        return PyErr_NoMemory();
    if (given)
        memcpy(details, given, MIN((size_t)given_size, span.pages * sizeof *details));
    CALL(gpustage_producer_commit(producer, &span, size, details, stream));
    Py_RETURN_NONE;
}

FUNCTION(producer_lose) {
    gpustage_producer *producer;
    uint64_t pages;
    int no_slot;

    PARSE("O&O&p", as_producer, &producer, as_size, &pages, &no_slot);
    CALL(gpustage_producer_lose(producer, pages,
                                no_slot ? GPUSTAGE_LOST_NO_SLOT : GPUSTAGE_LOST_AT_SOURCE));
    Py_RETURN_NONE;
}

PyMethodDef feed_methods[] = {
    METHOD(reader_open),
    METHOD(reader_leave),
    METHOD(reader_info),
    METHOD(reader_fd),
    METHOD(reader_acquire),
    METHOD(reader_release),
    METHOD(reader_seek),
    METHOD(producer_open),
    METHOD(producer_leave),
    METHOD(producer_info),
    METHOD(producer_fd),
    METHOD(producer_start_run),
    METHOD(producer_stop_run),
    METHOD(producer_acquire),
    METHOD(producer_commit),
    METHOD(producer_lose),
    {0},
};
