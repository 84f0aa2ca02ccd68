// Keeps the plans that were used last, and any that a captured graph still needs.
//
// All plans share one workspace, which never moves. But a graph also refers to the kernels and the
// host memory of the plans in it, so it holds those until CUDA has destroyed it.
#include <stdatomic.h>

#include "kernels/cuda/common/capture.h"
#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/plan.h"
#include "proto/core/alloc.h"
#include "proto/core/list.h"

// Beyond those that graphs hold.
#define MAX_PLANS 512

// All that a plan depends on, with no padding between.
typedef struct {
    struct {
        int64_t dtype;
        int64_t images;
        int64_t channels;
        int64_t pixel_stride;
        int64_t sizes[TD_IMAGE_AXES];
    } views[TD_ROLE_COUNT];
    td_window windows[TD_IMAGE_AXES];
    int64_t result;
    int64_t relu;
    int64_t tf32;
} plan_key;

typedef struct {
    td_link in_cache;
    plan_key key;
    td_descriptor plan; // NULL if cuDNN has none
    td_dnn_bag bag;     // it, and all that it was made from
    atomic_int holders; // the cache, and graphs. The last frees this struct
} entry;

struct td_cudnn {
    td_dnn dnn;
    td_link entries; // the one that was used last is first
};

static plan_key key_of(const td_cuda_convolution *convolution)
{
    plan_key key = {
        .result = convolution->result, .relu = convolution->relu, .tf32 = convolution->tf32};

    for (td_role role = 0; role < TD_ROLE_COUNT; role++) {
        const td_view *view = &convolution->views[role];

        key.views[role].dtype = view->dtype;
        key.views[role].images = view->images;
        key.views[role].channels = view->channels;
        key.views[role].pixel_stride = view->pixel_stride;
        memcpy(key.views[role].sizes, view->sizes, sizeof view->sizes);
    }
    memcpy(key.windows, convolution->windows, sizeof key.windows);
    return key;
}

// ---- Holding ----

// CUDA calls this on a thread of its own, where it allows no calls to itself.
static void let_go(void *held)
{
    entry *self = held;

    if (atomic_fetch_sub(&self->holders, 1) == 1) {
        td_free(self);
    }
}

static td_status hold_for(cudaGraph_t graph, entry *self, td_error *error)
{
    cudaUserObject_t holder;

    TD_CUDA_TRY(cudaUserObjectCreate(&holder, self, let_go, 1, cudaUserObjectNoDestructorSync));
    self->holders++;

    const cudaError_t code = cudaGraphRetainUserObject(graph, holder, 1, 0);
    cudaUserObjectRelease(holder, 1);
    return code == cudaSuccess ? TD_OK : td_cuda_fail(error, code, "cudaGraphRetainUserObject");
}

static void drop(entry *self)
{
    td_list_remove(&self->in_cache);
    td_dnn_empty(&self->bag);
    let_go(self);
}

// Work that is queued may still use a plan, so this waits for it.
static td_status make_room(td_cudnn *cudnn, td_error *error)
{
    int unheld = 0;

    TD_LIST_EACH (link, &cudnn->entries) {
        entry *each = TD_CONTAINER_OF(link, entry, in_cache);

        if (each->holders == 1 && ++unheld >= MAX_PLANS) {
            TD_CUDA_TRY(cudaStreamSynchronize(cudnn->dnn.stream));
            drop(each);
        }
    }
    return TD_OK;
}

// ---- Finding ----

static entry *find(td_cudnn *cudnn, const plan_key *key)
{
    TD_LIST_EACH (link, &cudnn->entries) {
        entry *each = TD_CONTAINER_OF(link, entry, in_cache);

        if (memcmp(&each->key, key, sizeof *key) == 0) {
            return each;
        }
    }
    return NULL;
}

static td_status make_plan(entry *self, const td_cuda_convolution *convolution, td_error *error)
{
    td_descriptor graph;

    TD_TRY(td_dnn_describe(&graph, &self->bag, convolution, error));
    return td_dnn_autotune(&self->plan, &self->bag, graph, convolution, error);
}

// That cuDNN has no plan is worth keeping too.
static td_status add(entry **added, td_cudnn *cudnn, const td_cuda_convolution *convolution,
                     td_error *error)
{
    TD_TRY(make_room(cudnn, error));

    entry *self = TD_NEW(entry, 1);
    if (!self) {
        return td_fail_memory(error);
    }
    td_list_init(&self->in_cache);
    self->key = key_of(convolution);
    self->bag.dnn = &cudnn->dnn;
    self->holders = 1;

    const td_status status = make_plan(self, convolution, error);
    if (status != TD_OK && status != TD_UNSUPPORTED) {
        drop(self);
        return status;
    }
    if (!self->plan) {
        td_dnn_empty(&self->bag);
    }
    *added = self;
    return TD_OK;
}

static td_status refuse_in_capture(td_error *error)
{
    return td_fail(error, TD_BUSY, "a convolution cannot be planned during a capture");
}

td_status td_cudnn_convolve(td_cudnn *cudnn, const td_cuda_convolution *convolution, bool *ran,
                            td_error *error)
{
    const plan_key key = key_of(convolution);
    cudaGraph_t graph = td_cuda_graph_in_capture(cudnn->dnn.stream);
    entry *found = find(cudnn, &key);

    if (!found) {
        TD_TRY(graph ? refuse_in_capture(error) : add(&found, cudnn, convolution, error));
    }
    td_list_remove(&found->in_cache);
    td_list_append(cudnn->entries.next, &found->in_cache);
    *ran = found->plan != NULL;
    TD_TRY(graph ? hold_for(graph, found, error) : TD_OK);
    return *ran ? td_dnn_execute(&cudnn->dnn, found->plan, convolution, error) : TD_OK;
}

// ---- The cache ----

td_cudnn *td_cudnn_new(size_t workspace_bytes)
{
    td_cudnn *cudnn = TD_NEW(td_cudnn, 1);

    if (cudnn) {
        cudnn->dnn.workspace_bytes = workspace_bytes;
        td_list_init(&cudnn->entries);
    }
    return cudnn;
}

td_status td_cudnn_start(td_cudnn *cudnn, cudaStream_t stream, td_error *error)
{
    if (cudnn->dnn.handle) {
        return TD_OK;
    }
    return td_cuda_graph_in_capture(stream) ? refuse_in_capture(error)
                                            : td_dnn_open(&cudnn->dnn, stream, error);
}

void td_cudnn_free(td_cudnn *cudnn)
{
    TD_LIST_EACH (link, &cudnn->entries) {
        drop(TD_CONTAINER_OF(link, entry, in_cache));
    }
    td_dnn_close(&cudnn->dnn);
    td_free(cudnn);
}
