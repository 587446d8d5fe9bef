/* Streams and markers of the daemon's device, to order work with no framework's help. */
#include "client/python/native/native.h"

static int device_of(gpustage *connection, struct device **device) {
    TRY(check_process());
    return connection_device(connection, device);
}

static int as_device(PyObject *object, void *out) {
    gpustage *connection;

    if (!as_connection(object, &connection))
        return 0;
    int r = device_of(connection, out);
    if (r < 0)
        raise_error(r);
    return r >= 0;
}

FUNCTION(synchronize) {
    struct device *device;

    PARSE("O&", as_device, &device);
    CALL(device_synchronize(device));
    Py_RETURN_NONE;
}

FUNCTION(is_pinned) {
    struct location location = {0};
    struct device *device;
    void *address;

    PARSE("O&O&", as_device, &device, as_address, &address);
    CALL(device_locate(device, address, 1, &location));
    return PyBool_FromLong(location.on_device != NULL);
}

FUNCTION(new_stream) {
    struct device *device;
    struct stream *stream;

    PARSE("O&", as_device, &device);
    CALL(stream_create(device, &stream));
    return wrap(STREAM, stream, PyTuple_GetItem(arguments, 0));
}

static int record(struct device *device, struct stream *stream, struct marker **marker) {
    TRY(marker_create(device, marker));
    int r = marker_record(device, *marker, stream);
    if (r < 0)
        marker_free(device, *marker);
    return r;
}

FUNCTION(mark) {
    struct device *device;
    struct stream *stream;
    struct marker *marker;

    PARSE("O&O&", as_device, &device, as_stream, &stream);
    CALL(record(device, stream, &marker));
    return wrap(MARKER, marker, PyTuple_GetItem(arguments, 0));
}

FUNCTION(follow) {
    struct device *device;
    struct stream *stream;
    struct marker *marker;

    PARSE("O&O&O&", as_device, &device, as_stream, &stream, as_marker, &marker);
    CALL(stream_follow(device, stream, marker));
    Py_RETURN_NONE;
}

FUNCTION(has_passed) {
    struct device *device;
    struct marker *marker;

    PARSE("O&O&", as_device, &device, as_marker, &marker);
    return PyBool_FromLong(CALL(marker_done(device, marker)));
}

FUNCTION(await_marker) {
    struct device *device;
    struct marker *marker;

    PARSE("O&O&", as_device, &device, as_marker, &marker);
    CALL(marker_wait(device, marker));
    Py_RETURN_NONE;
}

PyMethodDef stream_methods[] = {
    METHOD(synchronize), METHOD(is_pinned),  METHOD(new_stream),   METHOD(mark),
    METHOD(follow),      METHOD(has_passed), METHOD(await_marker), {0},
};
