// Rendering each prefix of a conversation would take quadratic time, and would not do: templates
// write a turn differently once another follows it.
#include "engine/text/chat/turns.h"

#include "engine/text/chat/request.h"

// Goes forward through a text and its tokens together.
typedef struct {
    const td_jinja_output *rendered;
    const td_encoding *encoding;
    size_t byte;
    uint32_t character; // at that byte
    size_t token;
    size_t span; // the first of the caller's that may end after that byte
} walk;

static void move_to(walk *self, size_t byte)
{
    for (; self->byte < byte; self->byte++) {
        self->character += ((uint8_t)self->rendered->text[self->byte] & 0xC0) != 0x80;
    }
}

// To the first token that reaches past a byte.
static void move_to_token_at(walk *self, size_t byte)
{
    const td_offset *offsets = self->encoding->offsets;

    move_to(self, byte);
    while (self->token < self->encoding->count && offsets[self->token].end <= self->character &&
           offsets[self->token].start < self->character) {
        self->token++;
    }
}

static void mark_generated(bool *is_assistants, walk *self)
{
    const td_jinja_spans *spans = &self->rendered->generated;

    for (const td_jinja_span *span = spans->items; span < spans->items + spans->count; span++) {
        move_to_token_at(self, span->start);
        move_to(self, span->end);
        while (self->token < self->encoding->count &&
               self->encoding->offsets[self->token].start < self->character) {
            is_assistants[self->token++] = true;
        }
    }
}

// Whether the template itself wrote the header at this byte. Only a role in it is the caller's, and
// that counts as the template's.
static bool has_header_at(walk *self, size_t byte, const char *header)
{
    const td_jinja_spans *given = &self->rendered->from_data;

    if (!header || strncmp(self->rendered->text + byte, header, strlen(header)) != 0) {
        return false;
    }
    while (self->span < given->count && given->items[self->span].end <= byte) {
        self->span++;
    }
    return self->span == given->count || given->items[self->span].start >= byte + strlen(header);
}

static bool is_any_header_at(size_t *size, walk *self, size_t byte,
                             const td_chat_template *template)
{
    for (size_t i = 0; i < TD_COUNT(template->assistant_headers); i++) {
        const char *header = template->assistant_headers[i];

        if (header && header[0] == self->rendered->text[byte] &&
            has_header_at(self, byte, header)) {
            *size = strlen(header);
            return true;
        }
    }
    return false;
}

// Marks up to the first end of a turn among the tokens [first, end), and says if there is one.
static bool mark_turn(bool *is_assistants, const int32_t *ids, size_t first, size_t end,
                      int32_t turn_end)
{
    for (size_t i = first; i < end; i++) {
        if (ids[i] == turn_end) {
            memset(is_assistants + first, true, i + 1 - first);
            return true;
        }
    }
    return false;
}

// Returns the number of turns. Not every header begins one: Mistral's closes each result of a tool.
static size_t mark_turns(bool *is_assistants, walk *self, const td_chat_template *template)
{
    const td_encoding *encoding = self->encoding;
    size_t first = encoding->count; // after the last header
    size_t turns = 0;
    size_t size;

    for (size_t byte = 0; byte < self->rendered->size; byte++) {
        if (is_any_header_at(&size, self, byte, template)) {
            move_to_token_at(self, byte + size);
            turns +=
                mark_turn(is_assistants, encoding->ids, first, self->token, template->turn_end);
            first = self->token;
        }
    }
    return turns +
           mark_turn(is_assistants, encoding->ids, first, encoding->count, template->turn_end);
}

td_status td_mark_assistant_tokens(bool *is_assistants, const td_encoding *encoding,
                                   const td_jinja_output *rendered, const json_t *messages,
                                   const td_chat_template *template, td_error *error)
{
    walk self = {.rendered = rendered, .encoding = encoding};
    size_t turns = 0;

    for (size_t i = 0; i < json_array_size(messages); i++) {
        turns += td_has_role(json_array_get(messages, i), "assistant");
    }
    if (turns == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "messages has none of the assistant's, so there is nothing to score");
    }
    if (rendered->generated.count > 0) {
        mark_generated(is_assistants, &self);
    } else if (mark_turns(is_assistants, &self, template) != turns) {
        return td_fail(error, TD_UNSUPPORTED,
                       "messages: the chat template does not show where each of the assistant's "
                       "turns begins and ends. Put them in {%% generation %%} blocks, and pass the "
                       "template with --chat-template");
    }
    return TD_OK;
}
