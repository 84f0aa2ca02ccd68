// Walks a pass the first time, which plans its convolutions, and captures it the second.
#include "kernels/cuda/images/unet_graphs.h"

static bool is_same_tensor(const td_tensor *a, const td_tensor *b)
{
    return a->data == b->data && a->dtype == b->dtype && td_same_shape(&a->shape, &b->shape);
}

static bool matches(const td_unet_graph *pass, const td_unet *net, const td_tensor *x)
{
    bool same = is_same_tensor(&pass->x, x) && pass->net.depth == net->depth &&
                pass->net.upsampling == net->upsampling &&
                pass->net.align_corners == net->align_corners;

    for (int i = 0; same && i < td_unet_layer_count(net); i++) {
        same = is_same_tensor(&pass->net.layers[i].weight, &net->layers[i].weight) &&
               is_same_tensor(&pass->net.layers[i].bias, &net->layers[i].bias);
    }
    return same;
}

static void forget(td_unet_graph *pass)
{
    if (pass->graph) {
        cudaGraphExecDestroy(pass->graph);
        pass->graph = NULL;
    }
}

// If it is new, this notes it in place of the stalest, and returns NULL.
static td_unet_graph *find(td_unet_graphs *graphs, const td_unet *net, const td_tensor *x)
{
    td_unet_graph *stalest = graphs->passes;

    for (td_unet_graph *pass = graphs->passes; pass < graphs->passes + TD_UNET_GRAPHS; pass++) {
        if (matches(pass, net, x)) {
            pass->last_used = ++graphs->uses;
            return pass;
        }
        stalest = pass->last_used < stalest->last_used ? pass : stalest;
    }
    forget(stalest);
    *stalest = (td_unet_graph){*net, *x, ++graphs->uses, NULL};
    return NULL;
}

td_status td_unet_graphs_run(td_unet_graphs *graphs, cudaStream_t stream, const td_unet *net,
                             const td_tensor *x, td_cuda_work *walk, void *context, td_error *error)
{
    td_unet_graph *pass = td_cuda_graph_in_capture(stream) ? NULL : find(graphs, net, x);

    // A capture fails if a plan has left the cache. The walk brings it back, or says what is wrong.
    if (!pass ||
        (!pass->graph && td_cuda_capture(&pass->graph, stream, walk, context, error) != TD_OK)) {
        return walk(context, error);
    }
    TD_CUDA_TRY(cudaGraphLaunch(pass->graph, stream));
    return TD_OK;
}

void td_unet_graphs_forget(td_unet_graphs *graphs)
{
    for (int i = 0; i < TD_UNET_GRAPHS; i++) {
        forget(&graphs->passes[i]);
    }
}
