// cuDNN is opened by the first convolution, so a daemon that runs none needs none.
#include "kernels/cuda/cudnn/library.h"

#include <dlfcn.h>

#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#if CUDNN_MAJOR == 9
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define TD_DNN(name, value) _Static_assert(CUDNN_##name == (value), #name);
#include "kernels/cuda/cudnn/constants.def"
#pragma GCC diagnostic pop
#endif
#endif

#define LIBRARY "libcudnn.so.9"

// A status is its category, plus a detail that is less than this.
#define CATEGORY 1000

#define LITTLE_MEMORY (64 << 20)

// cuDNN loads these itself, and ends the process if one is missing.
static const char *const parts[] = {
    "libcudnn_graph.so.9",
    "libcudnn_heuristic.so.9",
    "libcudnn_engines_precompiled.so.9",
    "libcudnn_engines_runtime_compiled.so.9",
};

static td_status load(void **library, const char *name, td_error *error)
{
    *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!*library) {
        return td_fail(error, TD_UNSUPPORTED,
                       "cannot load %s. Install cuDNN 9, or add its folder to LD_LIBRARY_PATH (%s)",
                       name, dlerror());
    }
    return TD_OK;
}

static td_status start(td_dnn *dnn, td_error *error)
{
    void *library;
    void *part;

    TD_TRY(load(&library, LIBRARY, error));
    for (size_t i = 0; i < TD_COUNT(parts); i++) {
        TD_TRY(load(&part, parts[i], error));
    }
#define FIND(result, name, ...)                                                                    \
    dnn->name = dlsym(library, "cudnn" #name);                                                     \
    if (!dnn->name) {                                                                              \
        return td_fail(error, TD_UNSUPPORTED, LIBRARY " has no cudnn" #name);                      \
    }
    TD_DNN_FUNCTIONS(FIND)
    TD_TRY(TD_DNN_CALL(dnn, Create, &dnn->handle));
    TD_TRY(TD_DNN_CALL(dnn, SetStream, dnn->handle, dnn->stream));

    const cudaError_t code = cudaMalloc(&dnn->workspace, TD_MAX(dnn->workspace_bytes, 1));
    if (code != cudaSuccess) {
        (void)cudaGetLastError();
        td_cuda_fail(error, code, "cudaMalloc");
        return td_error_prefix(error, "the %s of --conv-workspace",
                               td_bytes_text(dnn->workspace_bytes).text);
    }
    return TD_OK;
}

td_status td_dnn_open(td_dnn *dnn, cudaStream_t stream, td_error *error)
{
    dnn->stream = stream;
    if (start(dnn, error) != TD_OK) {
        td_dnn_close(dnn);
        return error->status;
    }
    return TD_OK;
}

void td_dnn_close(td_dnn *dnn)
{
    if (dnn->handle) {
        dnn->Destroy(dnn->handle);
    }
    if (dnn->workspace) {
        cudaFree(dnn->workspace);
    }
    *dnn = (td_dnn){.workspace_bytes = dnn->workspace_bytes};
}

static bool is_gpu_full(void)
{
    size_t available;
    size_t total;

    return cudaMemGetInfo(&available, &total) == cudaSuccess && available < LITTLE_MEMORY;
}

// cuDNN names no cause when it has no room for a stream or a kernel.
static td_status status_of(int status)
{
    const int category = status / CATEGORY * CATEGORY;

    if (category == TD_DNN_STATUS_NOT_SUPPORTED || category == TD_DNN_STATUS_BAD_PARAM) {
        return TD_UNSUPPORTED;
    }
    return status == TD_DNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                   status == TD_DNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED || is_gpu_full()
               ? TD_OUT_OF_MEMORY
               : TD_DEVICE_ERROR;
}

td_status td_dnn_check(const td_dnn *dnn, int status, const char *function, td_error *error)
{
    char detail[400] = "";

    if (status == TD_DNN_STATUS_SUCCESS) {
        return TD_OK;
    }
    dnn->GetLastErrorString(detail, sizeof detail);
    return td_fail(error, status_of(status), "cudnn%s: %s%s%s", function,
                   dnn->GetErrorString(status), detail[0] ? ": " : "", detail);
}

// ---- Descriptors ----

td_status td_dnn_add_blank(td_descriptor *made, td_dnn_bag *bag, int kind, td_error *error)
{
    if (bag->count == TD_DNN_BAG_SIZE) {
        return td_fail(error, TD_INTERNAL, "too many of cuDNN's descriptors at once");
    }
    TD_TRY(TD_DNN_CALL(bag->dnn, BackendCreateDescriptor, kind, made));
    bag->items[bag->count++] = *made;
    return TD_OK;
}

td_status td_dnn_add(td_descriptor *made, td_dnn_bag *bag, int kind, const td_dnn_setting *settings,
                     size_t count, td_error *error)
{
    TD_TRY(td_dnn_add_blank(made, bag, kind, error));
    for (const td_dnn_setting *each = settings; each < settings + count; each++) {
        if (each->count > 0) {
            TD_TRY(TD_DNN_CALL(bag->dnn, BackendSetAttribute, *made, each->name, each->type,
                               each->count, each->values));
        }
    }
    return TD_DNN_CALL(bag->dnn, BackendFinalize, *made);
}

void td_dnn_move(td_dnn_bag *to, td_dnn_bag *from, td_descriptor descriptor)
{
    int kept = 0;

    for (int i = 0; i < from->count; i++) {
        if (from->items[i] != descriptor) {
            from->items[kept++] = from->items[i];
        }
    }
    from->count = kept;
    to->items[to->count++] = descriptor;
}

void td_dnn_empty(td_dnn_bag *bag)
{
    while (bag->count > 0) {
        bag->dnn->BackendDestroyDescriptor(bag->items[--bag->count]);
    }
}
