// Prepend: puts a string before the text, and again after each added token.
#include "engine/text/stages.h"

static td_status prepend(td_stage_run *run, const td_segment *segment)
{
    const td_text *prefix = run->stage->settings;

    TD_TRY(td_begin_rewrite(run, segment));
    td_rewrite_put(&run->rewrite, *prefix, td_origin(segment, 0));
    td_rewrite_copy(&run->rewrite, segment, 0, segment->text.size);
    return td_pass_rewrite_on(run);
}

td_status td_read_prepend(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_text prefix;

    TD_TRY(td_setting_text(&prefix, json, "prepend", error));

    const td_stage stage = {
        .apply = prepend,
        .settings = &prefix,
        .growth = 1,
        .extra = (uint32_t)prefix.size,
    };
    return td_pipeline_add(pipeline, stage, sizeof prefix, error);
}
