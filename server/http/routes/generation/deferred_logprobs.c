// Sets aside the text that follows the first list, and gives it back between the lists.
#include "server/http/routes/generation/deferred_logprobs.h"

#include <assert.h>

#include "server/http/routes/generation/logprobs.h"

void td_defer_logprobs(td_deferred_logprobs *self, const td_buffer *out, size_t first, size_t end)
{
    if (first < end) {
        assert(self->count < TD_COUNT(self->lists));
        self->lists[self->count++] = (td_deferred_list){out->size, first, end};
    }
}

static void set_rest_aside(td_deferred_logprobs *self, td_buffer *out, td_arena *arena)
{
    const size_t place = self->lists[0].place;
    const td_text rest = {out->data + place, out->size - place};

    self->rest = (td_text){td_arena_string(arena, rest), rest.size};
    out->size = place;
    out->failed |= !self->rest.data;
}

// A part ends only after an entry, so that the next may start with a comma.
static bool write_list(td_buffer *out, td_deferred_list *list, const td_http_request *request,
                       const td_job *job)
{
    for (; list->next_token < list->end_token; list->next_token++) {
        if (out->size >= TD_HTTP_PIECE && td_buffer_end(out)[-1] != '[') {
            return false;
        }
        td_write_chat_logprob(out, request, job, list->next_token);
    }
    return true;
}

bool td_write_deferred(td_buffer *out, td_deferred_logprobs *self, td_http_request *request,
                       const td_job *job)
{
    if (self->count > 0 && !self->rest.data && !out->failed) {
        set_rest_aside(self, out, &request->arena);
    }
    while (self->written < self->count && !out->failed &&
           write_list(out, &self->lists[self->written], request, job)) {
        const td_deferred_list *list = &self->lists[self->written++];
        const size_t size =
            self->written < self->count ? list[1].place - list->place : self->rest.size;

        td_buffer_append(out, self->rest.data, size);
        self->rest = (td_text){self->rest.data + size, self->rest.size - size};
    }
    return self->written == self->count;
}
