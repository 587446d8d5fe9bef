/* Buffers and transfers. */
#include "client/python/native/native.h"

/* From (on_gpu, dtype, shape). */
static int as_info(PyObject *object, void *out) {
    struct gpustage_buffer_info *info = out;
    const char *dtype;
    PyObject *shape;

    *info = (struct gpustage_buffer_info){0};
    if (!PyArg_ParseTuple(object, "psO!", &info->on_gpu, &dtype, &PyTuple_Type, &shape))
        return 0;
    snprintf(info->dtype, sizeof info->dtype, "%s", dtype);
    info->dimensions = (uint32_t)PyTuple_Size(shape);
    for (uint32_t i = 0; i < MIN(info->dimensions, GPUSTAGE_MAX_DIMENSIONS); i++)
        if (!as_size(PyTuple_GetItem(shape, i), &info->shape[i]))
            return 0;
    return 1;
}

FUNCTION(buffer_create) {
    struct gpustage_buffer_info info;
    gpustage_buffer *buffer;
    gpustage *connection;
    const char *name;

    PARSE("O&zO&", as_connection, &connection, &name, as_info, &info);
    CALL(gpustage_buffer_create(connection, name, &info, &buffer));
    return wrap(BUFFER, buffer, NULL);
}

FUNCTION(buffer_create_once) {
    struct gpustage_buffer_info info;
    gpustage_buffer *buffer;
    gpustage *connection;
    const char *name;
    int timeout_ms;

    PARSE("O&sO&i", as_connection, &connection, &name, as_info, &info, &timeout_ms);
    int fill = CALL(gpustage_buffer_create_once(connection, name, &info, timeout_ms, &buffer));
    return Py_BuildValue("NN", wrap(BUFFER, buffer, NULL), PyBool_FromLong(fill));
}

FUNCTION(buffer_open) {
    gpustage_buffer *buffer;
    gpustage *connection;
    const char *name;
    int timeout_ms;

    PARSE("O&si", as_connection, &connection, &name, &timeout_ms);
    CALL(gpustage_buffer_open(connection, name, timeout_ms, &buffer));
    return wrap(BUFFER, buffer, NULL);
}

FUNCTION(buffer_remove) {
    gpustage *connection;
    const char *name;

    PARSE("O&s", as_connection, &connection, &name);
    CALL(gpustage_buffer_remove(connection, name));
    Py_RETURN_NONE;
}

static PyObject *build_shape(const struct gpustage_buffer_info *info) {
    PyObject *shape = PyTuple_New(info->dimensions);

    for (uint32_t i = 0; shape && i < info->dimensions; i++) {
        PyObject *length = PyLong_FromUnsignedLongLong(info->shape[i]);
        if (!length || PyTuple_SetItem(shape, i, length) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

FUNCTION(buffer_info) {
    struct gpustage_buffer_info info;
    gpustage_buffer *buffer;

    PARSE("O&", as_buffer, &buffer);
    gpustage_buffer_get_info(buffer, &info);
    return Py_BuildValue("KNsNNK", (py_unsigned)info.size, PyBool_FromLong(info.on_gpu), info.dtype,
                         build_shape(&info), PyBool_FromLong(info.frozen),
                         (py_unsigned)info.hot_rows);
}

FUNCTION(buffer_address) {
    gpustage_buffer *buffer;
    int for_kernels;
    void *address;

    PARSE("O&p", as_buffer, &buffer, &for_kernels);
    CALL(for_kernels ? gpustage_buffer_device_pointer(buffer, &address)
                     : gpustage_buffer_data(buffer, &address));
    return PyLong_FromVoidPtr(address);
}

FUNCTION(buffer_freeze) {
    gpustage_buffer *buffer;

    PARSE("O&", as_buffer, &buffer);
    CALL(gpustage_buffer_freeze(buffer));
    Py_RETURN_NONE;
}

FUNCTION(buffer_keep_hot) {
    gpustage_buffer *buffer;
    uint64_t row_size, count;
    const uint64_t *rows;

    PARSE("O&O&O&O&", as_buffer, &buffer, as_size, &row_size, as_address, &rows, as_size, &count);
    CALL(gpustage_buffer_keep_hot(buffer, row_size, rows, count));
    Py_RETURN_NONE;
}

/* From (buffer, offset, size, on_gpu). With None for the buffer, the offset is an address. */
static int as_region(PyObject *object, void *out) {
    struct gpustage_region *region = out;

    if (!PyArg_ParseTuple(object, "O&O&O&p", as_buffer, &region->buffer, as_size, &region->offset,
                          as_size, &region->size, &region->on_gpu))
        return 0;
    if (!region->buffer) {
        region->data = (void *)region->offset;
        region->offset = 0;
    }
    return 1;
}

/* From (operation, to, from, list, count, row_size, index_size, route, sms or None). */
static int as_transfer(PyObject *object, void *out) {
    struct gpustage_transfer *transfer = out;
    PyObject *sms;

    *transfer = (struct gpustage_transfer){.struct_size = sizeof *transfer};
    if (!PyArg_ParseTuple(object, "IO&O&O&O&O&IIO", &transfer->operation, as_region, &transfer->to,
                          as_region, &transfer->from, as_region, &transfer->list, as_size,
                          &transfer->count, as_size, &transfer->row_size, &transfer->index_size,
                          &transfer->route, &sms))
        return 0;
    transfer->flags = sms == Py_None ? 0 : GPUSTAGE_CAP_SMS;
    return sms == Py_None || as_count(sms, &transfer->sms);
}

FUNCTION(transfer_submit) {
    struct gpustage_transfer transfer;
    gpustage *connection;
    uint64_t ticket;

    PARSE("O&O&", as_connection, &connection, as_transfer, &transfer);
    CALL(gpustage_transfer_submit(connection, &transfer, &ticket));
    return PyLong_FromUnsignedLongLong(ticket);
}

FUNCTION(transfer_wait) {
    gpustage *connection;
    uint64_t ticket;
    int timeout_ms;

    PARSE("O&O&i", as_connection, &connection, as_size, &ticket, &timeout_ms);
    CALL(gpustage_transfer_wait(connection, ticket, timeout_ms));
    Py_RETURN_NONE;
}

FUNCTION(transfer_enqueue) {
    struct gpustage_transfer transfer;
    gpustage_stream stream;
    gpustage *connection;

    PARSE("O&O&O&", as_connection, &connection, as_transfer, &transfer, as_stream, &stream);
    CALL(gpustage_transfer_enqueue(connection, &transfer, stream));
    Py_RETURN_NONE;
}

FUNCTION(transfer_check) {
    gpustage_stream stream;
    gpustage *connection;

    PARSE("O&O&", as_connection, &connection, as_stream, &stream);
    CALL(gpustage_transfer_check(connection, stream));
    Py_RETURN_NONE;
}

PyMethodDef buffer_methods[] = {
    METHOD(buffer_create),
    METHOD(buffer_create_once),
    METHOD(buffer_open),
    METHOD(buffer_remove),
    METHOD(buffer_info),
    METHOD(buffer_address),
    METHOD(buffer_freeze),
    METHOD(buffer_keep_hot),
    METHOD(transfer_submit),
    METHOD(transfer_wait),
    METHOD(transfer_enqueue),
    METHOD(transfer_check),
    {0},
};
