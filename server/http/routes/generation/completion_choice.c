// Writes one choice of a completion: its text, and its log-probabilities in OpenAI's four lists.
#include "server/http/routes/generation/completion_choice.h"

#include "server/http/routes/generation/choices.h"
#include "server/http/routes/generation/logprobs.h"
#include "server/http/write.h"

// One token of the lists.
typedef struct {
    const td_served *model;
    td_choice *choice;
    const td_result *result;
    size_t index;
    bool is_in_text; // a generated end token, for one, is not
} entry;

typedef void entry_writer(td_buffer *out, const entry *token);

// ---- Tokens ----

static void write_token(td_buffer *out, const entry *token)
{
    td_write_spelling(out, token->model, token->result->tokens[token->index]);
}

static void write_logprob(td_buffer *out, const entry *token)
{
    if (token->index < token->result->unscored) {
        td_write(out, "null");
    } else {
        td_write_real(out, token->result->logprobs[token->index]);
    }
}

static void write_candidate(td_buffer *out, const td_served *model, td_token_value candidate)
{
    td_write_comma(out);
    td_write_spelling(out, model, candidate.id);
    td_write(out, ":");
    td_write_real(out, candidate.value);
}

// The token itself is always there, with the very value of token_logprobs: clients compare the two
// to tell whether it was the likeliest.
static void write_top(td_buffer *out, const entry *token)
{
    const td_result *result = token->result;
    bool has_own = false;

    if (token->index < result->unscored) {
        td_write(out, "null");
        return;
    }
    const td_token_value own = {result->tokens[token->index], result->logprobs[token->index]};

    td_write(out, "{");
    for (size_t i = 0; i < result->top_count; i++) {
        const td_token_value candidate = result->top[token->index * result->top_count + i];

        write_candidate(out, token->model, candidate.id == own.id ? own : candidate);
        has_own |= candidate.id == own.id;
    }
    if (!has_own) {
        write_candidate(out, token->model, own);
    }
    td_write(out, "}");
}

// ---- Offsets ----

static bool continues_character(const td_choice *choice, char byte)
{
    return choice->owed > 0 && ((uint8_t)byte & 0xC0) == 0x80;
}

static void advance(td_choice *choice, td_text piece)
{
    for (size_t i = 0; i < piece.size; i++) {
        const uint8_t byte = (uint8_t)piece.data[i];

        if (continues_character(choice, piece.data[i])) {
            choice->owed--;
        } else {
            choice->offset++;
            choice->owed = byte < 0xC2 || byte > 0xF4 ? 0 : byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
        }
    }
}

// An echoed text has offsets of its own, as its tokens need not spell it. They may leave out a
// token's spaces, and are (0, 0) for one that a template added.
static void write_echoed_offset(td_buffer *out, const entry *token)
{
    const td_offset span = token->result->offsets[token->index];
    const td_text piece = td_served_piece(token->model, token->result->tokens[token->index]);
    const bool follows_last = span.end == 0 || (piece.size > 0 && piece.data[0] == ' ');
    td_choice *choice = token->choice;

    td_write_count(out, follows_last ? choice->offset : span.start);
    choice->offset = token->index + 1 < token->result->count ? TD_MAX(choice->offset, span.end)
                                                             : choice->prompt->characters;
}

static void write_offset(td_buffer *out, const entry *token)
{
    if (token->result->offsets) {
        write_echoed_offset(out, token);
        return;
    }
    const td_text piece = token->is_in_text
                              ? td_served_piece(token->model, token->result->tokens[token->index])
                              : (td_text){0};
    const bool is_inside = piece.size > 0 && continues_character(token->choice, piece.data[0]);

    td_write_count(out, token->choice->offset - is_inside);
    advance(token->choice, piece);
}

// The ids that the model saw, of which there are at most a context's worth.
static td_tokens prompt_ids(const td_choice *choice)
{
    const td_tokens all = choice->prompt->prompt.tokens;
    const size_t count = TD_MIN(all.count, choice->call->spec.job.result.prompt_tokens);

    return (td_tokens){count > 0 ? all.ids + all.count - count : NULL, count};
}

static void skip_prompt(td_choice *choice, const td_served *model)
{
    const td_tokens ids = prompt_ids(choice);

    choice->offset = choice->prompt->characters;
    for (size_t i = 0; i < ids.count; i++) {
        advance(choice, td_served_piece(model, ids.ids[i]));
    }
    choice->owed = 0;
}

// ---- The choice ----

static size_t echoed_count(const td_choice *choice)
{
    const td_call *scorer = choice->prompt->scorer;

    return scorer && !choice->has_begun ? scorer->spec.job.result.prompt->count : 0;
}

// The echoed tokens, if they are due, and then those generated since the last time.
static entry entry_at(td_choice *choice, const td_served *model, size_t place)
{
    const td_job *job = &choice->call->spec.job;

    if (place < echoed_count(choice)) {
        return (entry){model, choice, choice->prompt->scorer->spec.job.result.prompt, place, true};
    }
    const size_t index = choice->call->sent_tokens + place - echoed_count(choice);
    return (entry){model, choice, &job->result, index,
                   td_served_is_in_text(model, &job->generate, job->result.tokens[index])};
}

// `choice->listed` counts through all four lists, and counts the start of each.
static bool write_logprobs(td_buffer *out, const td_http_request *request, td_choice *choice)
{
    static const struct {
        const char *start;
        entry_writer *write;
    } lists[] = {
        {"{\"tokens\":[", write_token},
        {"],\"token_logprobs\":[", write_logprob},
        {"],\"top_logprobs\":[", write_top},
        {"],\"text_offset\":[", write_offset},
    };
    const td_call *call = choice->call;
    const size_t length =
        1 + echoed_count(choice) + call->spec.job.result.count - call->sent_tokens;
    size_t place = choice->listed % length;

    for (size_t list = choice->listed / length; list < TD_COUNT(lists); list++, place = 0) {
        for (; place < length; place++, choice->listed++) {
            if (choice->listed > 0 && td_is_part_full(out, request)) {
                return false;
            }
            if (place == 0) {
                td_write(out, lists[list].start);
                continue;
            }

            const entry token = entry_at(choice, request->model, place - 1);
            td_buffer_append(out, ",", place > 1);
            lists[list].write(out, &token);
        }
    }
    td_write(out, "]}");
    return true;
}

// A character may lie in several tokens, so they are joined before they are escaped.
static void write_echo(td_buffer *out, const td_choice *choice, const td_served *model)
{
    const td_tokens ids = prompt_ids(choice);
    td_buffer joined = {0};

    for (size_t i = 0; i < ids.count; i++) {
        const td_text piece = td_served_piece(model, ids.ids[i]);
        td_buffer_append(&joined, piece.data, piece.size);
    }
    td_write_escaped(out, ids.count > 0 ? (td_text){joined.data, joined.size}
                                        : choice->prompt->prompt.text);
    out->failed |= joined.failed;
    td_buffer_free(&joined);
}

bool td_write_completion_gain(td_buffer *out, const td_http_request *request, td_choice *choice)
{
    const td_generation *self = request->state;
    const td_call *call = choice->call;
    const td_text text = call->spec.job.result.text;

    if (choice->listed > 0) {
        return write_logprobs(out, request, choice);
    }
    td_write(out, "\"text\":\"");
    if (self->echo && !choice->has_begun) {
        write_echo(out, choice, request->model);
    }
    td_write_escaped(out, (td_text){text.data + call->sent_text, text.size - call->sent_text});
    td_write(out, "\",\"logprobs\":");
    if (!call->spec.job.generate.logprobs) {
        td_write(out, "null");
        return true;
    }
    if (!choice->has_begun && !choice->prompt->scorer) {
        skip_prompt(choice, request->model);
    }
    return write_logprobs(out, request, choice);
}
