// Replace: puts a string in place of each match of a pattern.
#include "engine/text/pattern.h"
#include "engine/text/stages.h"

typedef struct {
    td_pattern pattern;
    td_text content;
} replacement;

static td_status replace(td_stage_run *run, const td_segment *segment)
{
    const replacement *settings = run->stage->settings;
    td_search search = td_search_start(&settings->pattern, run->work, segment->text);

    TD_TRY(td_begin_rewrite(run, segment));
    for (size_t done = 0;; done = search.end) {
        TD_TRY(td_search_next(&search, run->encoder));
        td_rewrite_copy(&run->rewrite, segment, done, search.start);
        if (search.is_over) {
            return td_pass_rewrite_on(run);
        }
        // As in `tokenizers`, it stands for the last character of the match.
        td_rewrite_put(&run->rewrite, settings->content,
                       td_origin(segment, TD_MAX(search.end, 1) - 1));
    }
}

td_status td_read_replace(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    replacement settings = {0};
    td_stage stage = {.apply = replace, .settings = &settings};

    TD_TRY(td_setting_text(&settings.content, json, "content", error));
    TD_TRY(td_pattern_read(&settings.pattern, &stage, json, error));

    const size_t size = settings.content.size;
    const size_t string_size = settings.pattern.string.size;
    if (string_size > 0) {
        stage.growth = (uint32_t)TD_MAX(TD_DIVIDE_UP(size, string_size), 1);
    } else { // a regular expression may match nothing, before and after each character
        stage.growth = (uint32_t)size + 1;
        stage.extra = (uint32_t)size;
    }
    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}
