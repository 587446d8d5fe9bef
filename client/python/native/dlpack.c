/* DLPack capsules, of version 1 and of the kind from before versions. */
#include "client/python/native/native.h"

#define PLAIN_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"
#define FLAG_READ_ONLY 1
#define DIMENSIONS_MAX 32

/* These three have the layout that DLPack fixes. */
struct tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t dimensions;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in items; no strides means C order */
    uint64_t byte_offset;
};

struct plain {
    struct tensor tensor;
    void *context;
    void (*deleter)(struct plain *);
};

struct versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct versioned *);
    uint64_t flags;
    struct tensor tensor;
};

struct loan {
    struct plain plain;
    struct versioned versioned;
    PyObject *owner; /* of the memory */
    int64_t shape[DIMENSIONS_MAX], strides[DIMENSIONS_MAX];
};

/* A framework may call it on any thread, and after Python has ended. */
static void end_loan(struct loan *loan) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->owner);
        PyGILState_Release(state);
    }
    free(loan);
}

static void delete_plain(struct plain *plain) {
    end_loan(plain->context);
}

static void delete_versioned(struct versioned *versioned) {
    end_loan(versioned->context);
}

/* A consumer renames the capsule when it takes the loan over. */
static void destroy(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, PLAIN_NAME))
        delete_plain(PyCapsule_GetPointer(capsule, PLAIN_NAME));
    else if (PyCapsule_IsValid(capsule, VERSIONED_NAME))
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED_NAME));
}

static int as_numbers(PyObject *tuple, int64_t *numbers, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (!item || !as_size(item, &numbers[i]))
            return 0;
    }
    return 1;
}

FUNCTION(dlpack_export) {
    struct tensor tensor = {.lanes = 1};
    PyObject *owner, *shape, *strides;
    int read_only, versioned;

    PARSE("OO&(ii)bbO!O!pp", &owner, as_address, &tensor.data, &tensor.device_type,
          &tensor.device_id, &tensor.type_code, &tensor.bits, &PyTuple_Type, &shape, &PyTuple_Type,
          &strides, &read_only, &versioned);
    if (PyTuple_Size(shape) > DIMENSIONS_MAX)
        return PyErr_Format(PyExc_BufferError, "an array has at most %d axes", DIMENSIONS_MAX);
    tensor.dimensions = (int32_t)PyTuple_Size(shape);
    AUTO_FREE struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    tensor.shape = loan->shape;
    tensor.strides = loan->strides;
    if (!as_numbers(shape, tensor.shape, tensor.dimensions) ||
        !as_numbers(strides, tensor.strides, tensor.dimensions))
        return NULL;

    loan->plain = (struct plain){tensor, loan, delete_plain};
    loan->versioned =
        (struct versioned){1, 0, loan, delete_versioned, read_only ? FLAG_READ_ONLY : 0, tensor};
    PyObject *capsule = versioned ? PyCapsule_New(&loan->versioned, VERSIONED_NAME, destroy)
                                  : PyCapsule_New(&loan->plain, PLAIN_NAME, destroy);
    if (capsule)
        TAKE(loan)->owner = Py_NewRef(owner);
    return capsule;
}

static PyObject *build_numbers(const int64_t *numbers, int32_t count) {
    PyObject *tuple = numbers || !count ? PyTuple_New(count) : Py_NewRef(Py_None);

    for (int32_t i = 0; tuple && numbers && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Leaves the loan with the capsule, so the memory lasts as long as that does. */
FUNCTION(dlpack_describe) {
    PyObject *capsule;

    PARSE("O", &capsule);
    const struct plain *plain = PyCapsule_GetPointer(capsule, PLAIN_NAME);
    if (!plain)
        return NULL;
    const struct tensor *tensor = &plain->tensor;
    return Py_BuildValue("KiiNN", (py_unsigned)tensor->data + tensor->byte_offset,
                         tensor->type_code, tensor->bits * tensor->lanes,
                         build_numbers(tensor->shape, tensor->dimensions),
                         build_numbers(tensor->strides, tensor->dimensions));
}

PyMethodDef dlpack_methods[] = {METHOD(dlpack_export), METHOD(dlpack_describe), {0}};
