// cuDNN as it is opened at run time, and its descriptors.
#ifndef TD_CUDA_CUDNN_LIBRARY_H
#define TD_CUDA_CUDNN_LIBRARY_H

#include "kernels/cuda/common/lane.h"

enum {
#define TD_DNN(name, value) TD_DNN_##name = (value),
#include "kernels/cuda/cudnn/constants.def"
#undef TD_DNN
};

typedef void *td_descriptor;

// Those that return an int return a status.
#define TD_DNN_FUNCTIONS(X)                                                                        \
    X(int, Create, void **handle)                                                                  \
    X(int, Destroy, void *handle)                                                                  \
    X(int, SetStream, void *handle, cudaStream_t stream)                                           \
    X(const char *, GetErrorString, int status)                                                    \
    X(void, GetLastErrorString, char *message, size_t size)                                        \
    X(int, BackendCreateDescriptor, int kind, td_descriptor *made)                                 \
    X(int, BackendDestroyDescriptor, td_descriptor)                                                \
    X(int, BackendSetAttribute, td_descriptor, int name, int type, int64_t count, const void *)    \
    X(int, BackendGetAttribute, td_descriptor, int name, int type, int64_t room, int64_t *count,   \
      void *)                                                                                      \
    X(int, BackendFinalize, td_descriptor)                                                         \
    X(int, BackendExecute, void *handle, td_descriptor plan, td_descriptor operands)

typedef struct {
#define TD_DNN_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    TD_DNN_FUNCTIONS(TD_DNN_DECLARE)
#undef TD_DNN_DECLARE
    void *handle;
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
} td_dnn;

// `dnn` is zeroed but for its workspace_bytes, and is so again after a failure, or once closed.
td_status td_dnn_open(td_dnn *dnn, cudaStream_t stream, td_error *error);
void td_dnn_close(td_dnn *dnn);

// What cuDNN declines to do is TD_UNSUPPORTED.
td_status td_dnn_check(const td_dnn *dnn, int status, const char *function, td_error *error);

#define TD_DNN_CALL(dnn, function, ...)                                                            \
    td_dnn_check(dnn, (dnn)->function(__VA_ARGS__), #function, error)

// ---- Descriptors ----

#define TD_DNN_BAG_SIZE 256

// Descriptors that are destroyed together, whether or not they were finished.
typedef struct {
    const td_dnn *dnn;
    int count;
    td_descriptor items[TD_DNN_BAG_SIZE];
} td_dnn_bag;

typedef struct {
    int name;
    int type;
    int64_t count; // with 0, the attribute is left out
    const void *values;
} td_dnn_setting;

// clang-format off
#define TD_DNN_MANY(name, type, count, values) {TD_DNN_ATTR_##name, TD_DNN_TYPE_##type, count, values}
#define TD_DNN_ONE(name, type, address) TD_DNN_MANY(name, type, 1, address)
#define TD_DNN_PART(name, descriptor) TD_DNN_ONE(name, BACKEND_DESCRIPTOR, &(descriptor))
// clang-format on

// A descriptor for cuDNN to fill.
td_status td_dnn_add_blank(td_descriptor *made, td_dnn_bag *bag, int kind, td_error *error);

// A finished one.
td_status td_dnn_add(td_descriptor *made, td_dnn_bag *bag, int kind, const td_dnn_setting *settings,
                     size_t count, td_error *error);

// Takes a descriptor out of one bag, and puts it in another that has room.
void td_dnn_move(td_dnn_bag *to, td_dnn_bag *from, td_descriptor descriptor);

// Destroys them, the newest first.
void td_dnn_empty(td_dnn_bag *bag);

#endif
