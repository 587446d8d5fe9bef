/* A .npy header is refused, or describes an array that fills its size and can be written again. */
#include "client/ctl/buffer/npy.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct npy_header header = {0};
    struct npy_header again = {0};
    char text[NPY_FORMAT_MAX];
    char dtype[DTYPE_SIZE];
    uint64_t bytes = 0;

    error_set("%s", "");
    if (npy_parse(data, size, &header) < 0) {
        REQUIRE(*error_message());
        return 0;
    }
    REQUIRE(header.size <= size && header.spec.dimensions <= DIMENSIONS_MAX);
    REQUIRE(dtype_parse(header.spec.dtype, dtype, &bytes) == 0);
    unsigned __int128 product = bytes;
    for (uint32_t i = 0; i < header.spec.dimensions; i++)
        product = MIN(product * header.spec.shape[i], UINT64_MAX);
    REQUIRE(product == header.spec.size);

    REQUIRE(npy_parse(text, npy_format(&header.spec, text), &again) == 0);
    REQUIRE(memcmp(&again.spec, &header.spec, sizeof header.spec) == 0);
    return 0;
}
