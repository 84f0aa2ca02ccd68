// A checkpoint folder: [{name: content}, dtype].
#include "tests/fuzz/files.h"
#include "tests/fuzz/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const td_dtype dtype = fuzz_write_model(data, size);

    fuzz_try_model(fuzz_folder(), dtype);
    return 0;
}
