// Precompiled: SentencePiece's normalizer, as `tokenizers` runs it. A grapheme of a few bytes is
// looked up whole. Of any other, and of one that is not found, each character is looked up.
#include <utf8proc.h>

#include "engine/text/normalize/character_table.h"
#include "engine/text/recent_characters.h"
#include "engine/text/stages.h"

typedef struct {
    td_character_table table;
    td_ascii_map ascii;
} precompiled;

typedef struct {
    const td_character_table *table;
    const td_segment *segment;
    td_rewrite *out;
    size_t covered;       // bytes of the segment that `out` stands for
    size_t inserted_size; // of the last character of `out`, if it took the place of none
} normalizer;

static uint32_t cover_character(normalizer *self)
{
    const uint32_t origin = td_origin(self->segment, self->covered);

    self->covered += td_character_at(self->segment->text.data + self->covered).size;
    return origin;
}

// Origins are those of `tokenizers`: new characters take the place of old ones in order, and any
// further ones share the last place. So all places shift if the very first character is removed.
static void replace(normalizer *self, td_text before, td_text after)
{
    td_rewrite *out = self->out;

    if (!out->origins) {
        td_rewrite_put(out, after, 0);
        return;
    }
    size_t places = td_count_characters(before);
    for (size_t at = 0; at < after.size;) {
        const td_text next = {after.data + at, td_character_at(after.data + at).size};
        const uint32_t origin = places > 0 ? cover_character(self) : out->origins[out->size - 1];

        td_rewrite_put(out, next, origin);
        self->inserted_size = places > 0 ? 0 : next.size;
        places -= places > 0;
        at += next.size;
    }
    for (; places > 0 && out->size > 0; places--) {
        const uint32_t origin = cover_character(self);

        for (; self->inserted_size > 0; self->inserted_size--) {
            out->origins[out->size - self->inserted_size] = origin;
        }
    }
}

static void replace_grapheme(normalizer *self, td_text grapheme)
{
    const td_text whole = grapheme.size <= TD_MAX_TABLE_KEY
                              ? td_character_table_find(self->table, grapheme)
                              : (td_text){0};

    if (whole.data) {
        replace(self, grapheme, whole);
        return;
    }
    for (size_t at = 0; at < grapheme.size;) {
        const td_text before = {grapheme.data + at, td_character_at(grapheme.data + at).size};
        const td_text after =
            before.size < grapheme.size ? td_character_table_find(self->table, before) : whole;

        replace(self, before, after.data ? after : before);
        at += before.size;
    }
}

// utf8proc may not know a recent mark, so an old one stands in for it.
static utf8proc_int32_t known_character(uint32_t code)
{
    const td_character_range *recent =
        code >= td_recent_characters[0].first ? td_find_recent(code) : NULL;
    const bool is_from_17 =
        (code >= 0x1ACF && code <= 0x1ADD) || (code >= 0x1AE0 && code <= 0x1AEB);

    return is_from_17 || (recent && recent->category[0] == 'M') ? 0x301 : (utf8proc_int32_t)code;
}

static size_t grapheme_end(td_text text, size_t start)
{
    td_character last = td_character_at(text.data + start);
    size_t end = start + last.size;
    utf8proc_int32_t state = 0;

    for (; end < text.size; end += last.size) {
        const td_character next = td_character_at(text.data + end);

        if (utf8proc_grapheme_break_stateful((utf8proc_int32_t)last.code,
                                             known_character(next.code), &state)) {
            break;
        }
        last = next;
    }
    return end;
}

static td_status normalize(td_stage_run *run, const td_segment *segment)
{
    const precompiled *settings = run->stage->settings;
    const td_text text = segment->text;
    normalizer self = {.table = &settings->table, .segment = segment, .out = &run->rewrite};
    size_t ascii_end = 0;

    TD_TRY(td_begin_rewrite(run, segment));
    for (size_t at = 0; at < text.size;) {
        // In a run of ASCII, each character but the last is a grapheme. CR is not in the map.
        if (ascii_end <= at) {
            ascii_end = at + td_ascii_prefix(td_text_slice(text, at, text.size));
        }
        if (ascii_end > at + 1 && (!self.out->origins || self.covered == at)) {
            const size_t start = at;

            self.covered = at =
                td_rewrite_ascii(self.out, segment, at, ascii_end - 1, &settings->ascii);
            self.inserted_size = at > start ? 0 : self.inserted_size;
        }
        const size_t end = grapheme_end(text, at);

        TD_TRY(td_encoder_check_cancelled(run->encoder));
        replace_grapheme(&self, td_text_slice(text, at, end));
        at = end;
    }
    return td_pass_rewrite_on(run);
}

static void free_table(void *settings)
{
    td_character_table_free(&((precompiled *)settings)->table);
}

td_status td_read_precompiled(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const json_t *value = json_object_get(json, "precompiled_charsmap");
    const td_text base64 = {json_string_value(value), json_string_length(value)};
    precompiled settings = {.ascii = td_ascii_map_empty()};

    if (base64.size == 0) { // as SentencePiece writes it for a model that changes nothing
        return TD_OK;
    }
    if (td_character_table_read(&settings.table, base64, error) != TD_OK) {
        free_table(&settings);
        return error->status;
    }
    for (uint8_t byte = 0; byte < 0x80; byte++) {
        const td_text after = td_character_table_find(&settings.table, (td_text){(char *)&byte, 1});

        if (byte != '\r' && (!after.data || after.size == 1)) {
            settings.ascii.bytes[byte] = after.data ? (uint8_t)after.data[0] : byte;
        }
    }
    const td_stage stage = {
        .apply = normalize,
        .settings = &settings,
        .free_settings = free_table,
        .growth = settings.table.growth,
    };
    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}
