// Holds the stages, runs them, and bounds their memory.
#include "engine/text/pipeline.h"

#include <string.h>

#include "proto/core/alloc.h"

#define HUGE_SIZE ((uint64_t)1 << 44) // more than any machine has. Sizes stop growing here

td_status td_pipeline_insert(td_pipeline *pipeline, size_t index, td_stage stage, size_t size,
                             td_error *error)
{
    const bool is_full = pipeline->stage_count == TD_MAX_STAGES;
    void *settings = is_full ? NULL : td_alloc(size, 1);

    if (!settings) {
        if (stage.free_settings) {
            stage.free_settings(stage.settings);
        }
        return is_full ? td_fail(error, TD_UNSUPPORTED, "a tokenizer can have %d stages at most",
                                 TD_MAX_STAGES)
                       : td_fail_memory(error);
    }
    stage.settings = size > 0 ? memcpy(settings, stage.settings, size) : settings;
    memmove(&pipeline->stages[index + 1], &pipeline->stages[index],
            (pipeline->stage_count++ - index) * sizeof stage);
    pipeline->stages[index] = stage;
    return TD_OK;
}

void td_pipeline_free(td_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->stage_count; i++) {
        const td_stage *stage = &pipeline->stages[i];

        if (stage->free_settings) {
            stage->free_settings(stage->settings);
        }
        td_free(stage->settings);
    }
    td_decoding_free(&pipeline->decoding);
    td_vocabulary_free(&pipeline->vocabulary);
}

// Whether what the stage at `index` writes must have its origins.
static bool keeps_origins(const td_stage *stages, size_t count, size_t index, bool offsets)
{
    for (size_t i = index + 1; i < count && !offsets; i++) {
        if (stages[i].reads_origins) {
            return true;
        }
    }
    return offsets;
}

static uint64_t grown(const td_stage *stage, uint64_t size, uint64_t segments)
{
    return TD_MIN(size * stage->growth + segments * stage->extra, HUGE_SIZE);
}

td_encoding_cost td_pipeline_cost(const td_pipeline *pipeline, size_t size, bool offsets)
{
    uint64_t total = TD_MIN(size, HUGE_SIZE); // bytes in all segments
    uint64_t longest = total;                 // and in one
    uint64_t segments = 1;
    uint64_t bytes = 0;

    for (size_t i = 0; i < pipeline->stage_count; i++) {
        const td_stage *stage = &pipeline->stages[i];

        bytes += stage->work_size + (stage->work_bound ? stage->work_bound(longest) : 0);
        if (stage->growth > 0) {
            const bool origins = keeps_origins(pipeline->stages, pipeline->stage_count, i, offsets);

            total = grown(stage, total, segments);
            longest = grown(stage, longest, 1);
            bytes += longest * (1 + (origins ? sizeof(uint32_t) : 0));
        }
        if (stage->cut_spacing > 0) {
            segments = TD_MIN(segments + total / stage->cut_spacing, total);
        }
    }
    return (td_encoding_cost){.tokens = total, .bytes = bytes};
}

td_status td_begin_rewrite(td_stage_run *run, const td_segment *segment)
{
    return td_rewrite_reset(&run->rewrite, grown(run->stage, segment->text.size, 1))
               ? TD_OK
               : td_fail_memory(run->encoder->error);
}

td_status td_stages_run(const td_stage *stages, size_t count, td_encoder *encoder)
{
    const td_segment whole = {.text = encoder->text};
    td_stage_run runs[TD_MAX_STAGES];
    td_status status = TD_OK;

    for (size_t i = 0; i < count; i++) {
        runs[i] = (td_stage_run){
            .stage = &stages[i],
            .encoder = encoder,
            .rewrite.keeps_origins = keeps_origins(stages, count, i, encoder->options.offsets),
            .work = stages[i].work_size > 0 ? td_alloc(stages[i].work_size, 1) : NULL,
        };
        if (stages[i].work_size > 0 && !runs[i].work) {
            status = td_fail_memory(encoder->error);
        }
    }
    if (status == TD_OK && whole.text.size > 0) {
        status = stages[0].apply(runs, &whole);
    }
    for (size_t i = 0; i < count; i++) {
        if (runs[i].work && stages[i].free_work) {
            stages[i].free_work(runs[i].work);
        }
        td_free(runs[i].work);
        td_rewrite_free(&runs[i].rewrite);
    }
    return status;
}
