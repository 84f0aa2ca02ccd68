// Spells tokens, and lists them as a chat's log-probabilities.
#include "server/http/routes/generation/logprobs.h"

#include "proto/core/utf8.h"
#include "server/http/routes/generation/generation.h"
#include "server/http/write.h"

static void write_piece(td_buffer *out, td_text piece)
{
    static const char digits[] = "0123456789abcdef";

    if (td_utf8_valid_prefix(piece.data, piece.size) == piece.size) {
        td_write_string(out, piece);
        return;
    }
    td_write(out, "\"bytes:");
    for (size_t i = 0; i < piece.size; i++) {
        const uint8_t byte = (uint8_t)piece.data[i];

        td_write(out, "\\\\x");
        td_buffer_append(out, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
    }
    td_write(out, "\"");
}

void td_write_spelling(td_buffer *out, const td_served *model, int32_t id)
{
    const td_text piece = td_served_piece(model, id);

    if (piece.size == 0) {
        td_write(out, "\"token_id:");
        td_write_count(out, (uint64_t)id);
        td_write(out, "\"");
    } else if (!td_write_if_plain(out, piece)) {
        write_piece(out, piece);
    }
}

// It leaves the object open.
static void begin_entry(td_buffer *out, const td_served *model, td_token_value token)
{
    const td_text piece = td_served_piece(model, token.id);

    td_write_comma(out);
    td_write(out, "{\"token\":");
    td_write_spelling(out, model, token.id);
    td_write(out, ",\"logprob\":");
    td_write_real(out, token.value);
    td_write(out, ",\"bytes\":[");
    for (size_t i = 0; i < piece.size; i++) {
        td_write_comma(out);
        td_write_count(out, (uint8_t)piece.data[i]);
    }
    td_write(out, "]");
}

// OpenAI does not list the token that ends a turn. But a list of ids has it, and the two must
// match.
void td_write_chat_logprob(td_buffer *out, const td_http_request *request, const td_job *job,
                           size_t index)
{
    const td_generation *self = request->state;
    const td_result *result = &job->result;
    const td_token_value own = {result->tokens[index], result->logprobs[index]};

    if (!self->return_token_ids && !td_served_is_in_text(request->model, &job->generate, own.id)) {
        return;
    }
    begin_entry(out, request->model, own);
    td_write(out, ",\"top_logprobs\":[");
    for (size_t rank = 0; rank < result->top_count; rank++) {
        const td_token_value candidate = result->top[index * result->top_count + rank];

        begin_entry(out, request->model, candidate.id == own.id ? own : candidate);
        td_write(out, "}");
    }
    td_write(out, "]}");
}
