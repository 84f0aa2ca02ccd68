// Metaspace: writes each space as a mark such as ▁, may begin with one, and may cut before each.
#include <string.h>

#include "engine/text/stages.h"

typedef struct {
    td_text mark;
    bool prepends;
    bool only_at_start; // of the caller's text
    bool cuts;
} metaspace;

static void write_marks(td_rewrite *out, const metaspace *settings, const td_segment *segment)
{
    const td_text text = segment->text;
    const td_text mark = settings->mark;
    const bool has_mark = text.data[0] == ' ' ||
                          (text.size >= mark.size && memcmp(text.data, mark.data, mark.size) == 0);
    size_t done = 0;

    if (settings->prepends && !has_mark &&
        (!settings->only_at_start || td_origin(segment, 0) == 0)) {
        td_rewrite_put(out, mark, td_origin(segment, 0));
    }
    for (const char *space; (space = memchr(text.data + done, ' ', text.size - done));) {
        const size_t at = (size_t)(space - text.data);

        td_rewrite_copy(out, segment, done, at);
        td_rewrite_put(out, mark, td_origin(segment, at));
        done = at + 1;
    }
    td_rewrite_copy(out, segment, done, text.size);
}

static td_status split(td_stage_run *run, const td_segment *segment)
{
    const metaspace *settings = run->stage->settings;
    const td_text mark = settings->mark;

    TD_TRY(td_begin_rewrite(run, segment));
    write_marks(&run->rewrite, settings, segment);

    const td_segment marked = td_rewritten(&run->rewrite);
    const td_text text = marked.text;
    for (size_t start = 0; start < text.size;) {
        const char *next = settings->cuts ? memmem(text.data + start + 1, text.size - start - 1,
                                                   mark.data, mark.size)
                                          : NULL;
        const size_t end = next ? (size_t)(next - text.data) : text.size;

        TD_TRY(td_pass_on(run, &marked, start, end));
        start = end;
    }
    return TD_OK;
}

bool td_metaspace_prepends(const json_t *json)
{
    return td_setting_flag(json, "add_prefix_space", true) &&
           !td_setting_is(json, "prepend_scheme", "never");
}

td_status td_read_metaspace(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    metaspace settings = {
        .prepends = td_metaspace_prepends(json),
        .only_at_start = td_setting_is(json, "prepend_scheme", "first"),
        .cuts = td_setting_flag(json, "split", true),
    };

    TD_TRY(td_setting_character(&settings.mark, json, "replacement", error));

    const td_stage stage = {
        .apply = split,
        .settings = &settings,
        .growth = (uint32_t)settings.mark.size,
        .extra = settings.prepends ? (uint32_t)settings.mark.size : 0,
        .cut_spacing = settings.cuts,
        .reads_origins = settings.only_at_start,
    };
    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}
