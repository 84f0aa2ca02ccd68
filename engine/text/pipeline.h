// The stages that a text goes through, and what they share.
//
// A stage takes a segment, and passes any number of segments on to the next: a normalizer rewrites
// it, and a splitter cuts it up. Added tokens and the model, which is last, emit tokens.
#ifndef TD_TEXT_PIPELINE_H
#define TD_TEXT_PIPELINE_H

#include "engine/text/decoding.h"
#include "engine/text/encoding.h"
#include "engine/text/files/token_lists.h"

#define TD_MAX_STAGES 32
#define TD_MAX_STAGE_TEXT 1024 // bytes that a stage may put in at one place

typedef struct td_stage_run td_stage_run;

typedef struct {
    td_status (*apply)(td_stage_run *run, const td_segment *segment); // it is never empty
    void *settings;                                                   // from td_alloc, or NULL
    void (*free_settings)(void *settings);                            // what they hold, if anything

    // The memory of one run, which starts zeroed.
    size_t work_size;
    void (*free_work)(void *work);
    uint64_t (*work_bound)(uint64_t size); // the most that it holds for a segment of this size

    // A stage that rewrites makes a segment of n bytes into at most growth * n + extra.
    uint32_t growth; // 0 if it never rewrites
    uint32_t extra;
    size_t cut_spacing; // a stage that cuts passes on at most 1 + n / cut_spacing segments
    bool reads_origins; // its tokens depend on them
} td_stage;

// One stage's part in encoding one text.
struct td_stage_run {
    const td_stage *stage;
    td_encoder *encoder;
    td_rewrite rewrite;
    void *work;
};

typedef struct {
    td_stage stages[TD_MAX_STAGES];
    size_t stage_count;
    td_template template;
    td_decoding decoding;
    td_vocabulary vocabulary;

    bool is_byte_level;          // the model's spellings are in GPT-2's alphabet of bytes
    const td_token_lists *lists; // only while loading
} td_pipeline;

// Puts a stage at `index`, with a copy of `size` bytes of settings. The pipeline frees what those
// hold, even after a failure.
td_status td_pipeline_insert(td_pipeline *pipeline, size_t index, td_stage stage, size_t size,
                             td_error *error);
void td_pipeline_free(td_pipeline *pipeline);

static inline td_status td_pipeline_add(td_pipeline *pipeline, td_stage stage, size_t size,
                                        td_error *error)
{
    return td_pipeline_insert(pipeline, pipeline->stage_count, stage, size, error);
}

// The most that the stages can give and take for any text of a size.
typedef struct {
    uint64_t tokens;
    uint64_t bytes; // of their own memory
} td_encoding_cost;

td_encoding_cost td_pipeline_cost(const td_pipeline *pipeline, size_t size, bool offsets);

// Puts the encoder's text through stages, of which the last passes nothing on.
td_status td_stages_run(const td_stage *stages, size_t count, td_encoder *encoder);

// ---- For a stage's `apply` ----

static inline td_status td_pass_on(td_stage_run *run, const td_segment *segment, size_t start,
                                   size_t end)
{
    const td_segment part = td_segment_slice(segment, start, end);

    return start < end ? run[1].stage->apply(run + 1, &part) : TD_OK;
}

// Empties run->rewrite, with room for what the stage can make of this segment.
td_status td_begin_rewrite(td_stage_run *run, const td_segment *segment);

static inline td_status td_pass_rewrite_on(td_stage_run *run)
{
    const td_segment segment = td_rewritten(&run->rewrite);

    return td_pass_on(run, &segment, 0, segment.text.size);
}

#endif
