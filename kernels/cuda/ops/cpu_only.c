// The families that have no kernels for a GPU.
#include "kernels/op.h"

#define CPU_ONLY(family)                                                                           \
    td_status td_##family##_on_cuda(td_op_call *call, td_error *error)                             \
    {                                                                                              \
        (void)call;                                                                                \
        return td_fail(error, TD_UNSUPPORTED,                                                      \
                       "it does not run on a GPU; use a daemon with --device cpu");                \
    }

CPU_ONLY(conv)
CPU_ONLY(conv_grad)
CPU_ONLY(pooling)
CPU_ONLY(channel_norm)
CPU_ONLY(upsample)
CPU_ONLY(unet)
