// Chooses a graph's plan: cuDNN's heuristics name the candidates, and the fastest wins.
#include <math.h>

#include "kernels/cuda/common/capture.h"
#include "kernels/cuda/cudnn/plan.h"

#define MAX_CONFIGURATIONS 40 // that are looked at
#define MAX_NOTES 32

// A plan of fewer products is timed over several runs, or its launch would be most of the figure.
#define FEW_PRODUCTS 2e10
#define REPEATS 4

// Timing a plan of more 16-bit products would hold the lane too long. Then the first right one
// wins.
#define MANY_PRODUCTS 2e12
#define FEW_CANDIDATES 3

#define BIT(note) (1u << TD_DNN_##note)

typedef struct {
    td_descriptor configuration;
    td_descriptor plan;
    cudaGraphExec_t graph;
} candidate;

typedef struct {
    const td_dnn *dnn;
    const td_cuda_convolution *convolution;
    td_dnn_bag bag;
    td_dnn_probe probe;
    candidate candidates[TD_DNN_CANDIDATES];
    int count;
    bool is_timed;
    cudaEvent_t marks[TD_DNN_CANDIDATES + 1]; // before, between and after them
    td_error trouble;                         // why one failed, other than by being declined
} autotune;

// ---- Which engines may run ----

static td_status read_notes(unsigned *bits, const td_dnn *dnn, td_descriptor engine, int name,
                            int type, td_error *error)
{
    int notes[MAX_NOTES];
    int64_t count = 0;

    TD_TRY(TD_DNN_CALL(dnn, BackendGetAttribute, engine, name, type, MAX_NOTES, &count, notes));
    *bits = 0;
    for (int64_t i = 0; i < count; i++) {
        *bits |= notes[i] < MAX_NOTES ? 1u << notes[i] : 0;
    }
    return TD_OK;
}

// Transforms lose digits and spread a NaN beyond its windows. On f32, tensor cores mean TF32.
static unsigned barred_arithmetic(const td_cuda_convolution *convolution)
{
    const td_dtype dtype = convolution->views[TD_IMAGE].dtype;
    const unsigned always = BIT(NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) |
                            BIT(NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) |
                            BIT(NUMERICAL_NOTE_FFT) | BIT(NUMERICAL_NOTE_WINOGRAD) |
                            BIT(NUMERICAL_NOTE_NONDETERMINISTIC);

    return always | (dtype == TD_F32 && !convolution->tf32 ? BIT(NUMERICAL_NOTE_TENSOR_CORE) : 0);
}

// An engine that compiles its kernel would hold the lane far longer than any other.
static td_status check_engine(autotune *self, td_descriptor configuration, td_error *error)
{
    td_descriptor engine;
    int64_t count;
    unsigned arithmetic;
    unsigned behavior;

    TD_TRY(td_dnn_add_blank(&engine, &self->bag, TD_DNN_BACKEND_ENGINE_DESCRIPTOR, error));
    TD_TRY(TD_DNN_CALL(self->dnn, BackendGetAttribute, configuration, TD_DNN_ATTR_ENGINECFG_ENGINE,
                       TD_DNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine));
    TD_TRY(read_notes(&arithmetic, self->dnn, engine, TD_DNN_ATTR_ENGINE_NUMERICAL_NOTE,
                      TD_DNN_TYPE_NUMERICAL_NOTE, error));
    TD_TRY(read_notes(&behavior, self->dnn, engine, TD_DNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                      TD_DNN_TYPE_BEHAVIOR_NOTE, error));
    if (arithmetic & barred_arithmetic(self->convolution) ||
        behavior & BIT(BEHAVIOR_NOTE_RUNTIME_COMPILATION)) {
        return td_fail(error, TD_UNSUPPORTED, "the engine is barred");
    }
    return TD_OK;
}

static td_status build_plan(autotune *self, candidate *added, td_error *error)
{
    const td_dnn_setting settings[] = {
        TD_DNN_ONE(EXECUTION_PLAN_HANDLE, HANDLE, &self->dnn->handle),
        TD_DNN_PART(EXECUTION_PLAN_ENGINE_CONFIG, added->configuration),
    };
    int64_t bytes;
    int64_t count;

    TD_TRY(td_dnn_add(&added->plan, &self->bag, TD_DNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, settings,
                      TD_COUNT(settings), error));
    TD_TRY(TD_DNN_CALL(self->dnn, BackendGetAttribute, added->plan,
                       TD_DNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, TD_DNN_TYPE_INT64, 1, &count,
                       &bytes));
    if ((size_t)bytes > self->dnn->workspace_bytes) {
        return td_fail(error, TD_UNSUPPORTED, "the plan needs too much workspace");
    }
    return TD_OK;
}

// ---- Adding candidates ----

static double products_of(const td_cuda_convolution *convolution)
{
    const td_view *response = &convolution->views[TD_RESPONSE];

    return (double)(response->images * response->image_stride) *
           (double)convolution->views[TD_FILTER].image_stride;
}

// Wider types and groups are many times slower.
static bool is_worth_timing(const td_cuda_convolution *convolution)
{
    const bool is_wide = td_dtype_size(convolution->views[TD_IMAGE].dtype) > 2;

    return products_of(convolution) * (is_wide ? 16 : 1) * (convolution->groups > 1 ? 16 : 1) <
           MANY_PRODUCTS;
}

static td_status run_candidate(void *context, td_error *error)
{
    const autotune *self = context;

    for (int i = 0; i < (products_of(self->convolution) < FEW_PRODUCTS ? REPEATS : 1); i++) {
        TD_TRY(td_dnn_execute(self->dnn, self->candidates[self->count].plan, self->convolution,
                              error));
    }
    return TD_OK;
}

// Its first run, which loads its kernels, is outside the capture.
static td_status add_candidate(autotune *self, td_descriptor configuration, td_error *error)
{
    candidate *added = &self->candidates[self->count];

    added->configuration = configuration;
    TD_TRY(check_engine(self, configuration, error));
    TD_TRY(build_plan(self, added, error));
    TD_TRY(td_dnn_probe_run(&self->probe, added->plan, self->count, error));
    TD_TRY(td_cuda_capture(&added->graph, self->dnn->stream, run_candidate, self, error));
    self->count++;
    return TD_OK;
}

// One candidate's failure leaves the others their chance.
static td_status gather(autotune *self, td_descriptor graph, int mode, td_error *error)
{
    const td_dnn_setting settings[] = {
        TD_DNN_PART(ENGINEHEUR_OPERATION_GRAPH, graph),
        TD_DNN_ONE(ENGINEHEUR_MODE, HEUR_MODE, &mode),
    };
    td_descriptor heuristics;
    td_descriptor configurations[MAX_CONFIGURATIONS];
    int64_t count = 0;

    TD_TRY(td_dnn_add(&heuristics, &self->bag, TD_DNN_BACKEND_ENGINEHEUR_DESCRIPTOR, settings,
                      TD_COUNT(settings), error));
    for (int i = 0; i < MAX_CONFIGURATIONS; i++) {
        TD_TRY(td_dnn_add_blank(&configurations[i], &self->bag, TD_DNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                error));
    }
    TD_TRY(TD_DNN_CALL(self->dnn, BackendGetAttribute, heuristics, TD_DNN_ATTR_ENGINEHEUR_RESULTS,
                       TD_DNN_TYPE_BACKEND_DESCRIPTOR, MAX_CONFIGURATIONS, &count, configurations));

    const int wanted = self->is_timed ? TD_DNN_CANDIDATES : FEW_CANDIDATES;
    for (int i = 0; i < TD_MIN(count, MAX_CONFIGURATIONS) && self->count < wanted; i++) {
        if (add_candidate(self, configurations[i], error) != TD_OK &&
            error->status != TD_UNSUPPORTED) {
            self->trouble = *error;
        }
    }
    return TD_OK;
}

// ---- Timing ----

// All are queued at once, and twice, so that the device never waits for the host in the second
// round.
static td_status time_candidates(const candidate **best, autotune *self, td_error *error)
{
    bool passed[TD_DNN_CANDIDATES];
    float least = INFINITY;

    for (int i = 0; i <= self->count; i++) {
        TD_CUDA_TRY(cudaEventCreateWithFlags(&self->marks[i], cudaEventDefault));
    }
    for (int i = 0; i < 2 * self->count; i++) {
        TD_CUDA_TRY(cudaEventRecord(self->marks[i % self->count], self->dnn->stream));
        TD_CUDA_TRY(cudaGraphLaunch(self->candidates[i % self->count].graph, self->dnn->stream));
    }
    TD_CUDA_TRY(cudaEventRecord(self->marks[self->count], self->dnn->stream));
    TD_TRY(td_dnn_probe_judge(passed, &self->probe, error));
    for (int i = 0; i < self->count; i++) {
        float ms;

        TD_CUDA_TRY(cudaEventElapsedTime(&ms, self->marks[i], self->marks[i + 1]));
        if (passed[i] && ms < least) {
            *best = &self->candidates[i];
            least = ms;
        }
    }
    return TD_OK;
}

static td_status take_first(const candidate **best, autotune *self, td_error *error)
{
    bool passed[TD_DNN_CANDIDATES];

    TD_TRY(td_dnn_probe_judge(passed, &self->probe, error));
    for (int i = 0; i < self->count && !*best; i++) {
        *best = passed[i] ? &self->candidates[i] : NULL;
    }
    return TD_OK;
}

static td_status choose(const candidate **best, autotune *self, td_descriptor graph,
                        td_error *error)
{
    static const int modes[] = {TD_DNN_HEUR_MODE_A, TD_DNN_HEUR_MODE_FALLBACK};

    TD_TRY(td_dnn_probe_open(&self->probe, self->dnn, self->convolution, error));
    for (size_t i = 0; i < TD_COUNT(modes) && self->count == 0; i++) {
        if (gather(self, graph, modes[i], error) != TD_OK && error->status != TD_UNSUPPORTED) {
            return error->status;
        }
    }
    TD_TRY(self->count > 0 ? (self->is_timed ? time_candidates : take_first)(best, self, error)
                           : TD_OK);
    if (!*best) {
        *error = self->trouble;
        return error->status;
    }
    return TD_OK;
}

// A plan may still be running, if the timing did not come to its end.
static void clean_up(autotune *self)
{
    td_dnn_probe_close(&self->probe);
    cudaStreamSynchronize(self->dnn->stream);
    for (int i = 0; i <= self->count && self->marks[i]; i++) {
        cudaEventDestroy(self->marks[i]);
    }
    for (int i = 0; i < self->count; i++) {
        cudaGraphExecDestroy(self->candidates[i].graph);
    }
    td_dnn_empty(&self->bag);
    (void)cudaGetLastError();
}

td_status td_dnn_autotune(td_descriptor *plan, td_dnn_bag *bag, td_descriptor graph,
                          const td_cuda_convolution *convolution, td_error *error)
{
    autotune self = {bag->dnn, convolution, .bag = {.dnn = bag->dnn},
                     .is_timed = is_worth_timing(convolution),
                     .trouble = {TD_UNSUPPORTED, "cuDNN has no plan"}};
    const candidate *best = NULL;
    const td_status status = choose(&best, &self, graph, error);

    if (best && status == TD_OK) {
        td_dnn_move(bag, &self.bag, best->configuration);
        td_dnn_move(bag, &self.bag, best->plan);
        *plan = best->plan;
    }
    clean_up(&self);
    return status;
}
