// The bytes of a GGUF file.
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_try_model(fuzz_write("model.gguf", data, size), TD_DTYPE_NONE);
    return 0;
}
