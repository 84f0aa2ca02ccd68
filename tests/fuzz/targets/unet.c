// A U-Net's file: [{name: content}, dtype]. A network that loads must pass its check, and have a
// plan.
#include "engine/model/arch/unet.h"

#include <stdio.h>

#include "tests/fuzz/files.h"

#define NAME "net.safetensors"

static void check_network(const td_unet *net)
{
    td_shape smallest = net->layers[0].weight.shape;
    td_unet_plan plan;
    td_error error;

    REQUIRE(td_unet_check(net, &error) == TD_OK);
    smallest.dims[0] = 1;
    for (int axis = 2; axis < smallest.rank; axis++) {
        smallest.dims[axis] = 1 << net->depth;
    }
    const td_status status = td_unet_plan_pass(&plan, net, &smallest, TD_F32, false, &error);
    if (!fuzz_accepted(status, &error)) {
        return;
    }
    for (int i = 1; i < plan.step_count; i++) {
        REQUIRE(plan.offsets[i] + td_tensor_bytes(&plan.activations[i]) <= plan.bytes);
    }
    REQUIRE(td_plane_size(&plan.activations[plan.step_count]) == td_plane_size(plan.activations));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const td_dtype dtype = fuzz_write_model(data, size);
    char path[4096];
    td_fingerprint fingerprint;
    td_unet *net;
    td_error error;

    snprintf(path, sizeof path, "%s/" NAME, fuzz_folder());

    if (fuzz_accepted(
            td_unet_read(&net, &fingerprint, path, dtype, (td_readers){.threads = 1}, &error),
            &error)) {
        check_network(net);
    }
    td_unet_free(net);
    return 0;
}
