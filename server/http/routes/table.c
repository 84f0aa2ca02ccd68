// The table of routes, and those that only say how the daemon is.
#include "server/http/routes/table.h"

#include <stdio.h>

#include "proto/wire/message.h"
#include "server/http/page/page.h"
#include "server/http/routes/generation/chat.h"
#include "server/http/routes/generation/completion.h"
#include "server/http/routes/generation/responses.h"
#include "server/http/routes/metrics.h"
#include "server/http/routes/models.h"
#include "server/http/routes/tokenizer.h"
#include "server/http/routes/vectors/embed.h"
#include "server/http/routes/vectors/rerank.h"
#include "server/http/write.h"
#include "server/supervisor.h"

static td_status check_health(td_http_request *request, td_error *error)
{
    const td_server *server = request->server;

    if (server->phase != TD_SERVING) {
        return td_fail(error, TD_SHUTTING_DOWN, "the daemon is stopping");
    }
    if (server->options->model_count > 0 && server->options->model_folder_count == 0 &&
        !td_engine_model(server->calls.engine, 0, &(td_model_info){0})) {
        request->http_status = MHD_HTTP_SERVICE_UNAVAILABLE;
        return td_fail(error, TD_NOT_FOUND,
                       "every model has been unloaded; load one, or restart the daemon");
    }
    return td_find_stall(server->calls.engine, server->options->limits.hang_timeout_ms, error)
               ? error->status
               : TD_OK;
}

static td_written write_health(td_buffer *out, td_http_request *request)
{
    (void)request;
    td_write(out, "{\"status\":\"ok\"}\n");
    return TD_WROTE_ALL;
}

static td_written write_preflight(td_buffer *out, td_http_request *request)
{
    (void)request;
    td_write(out, "{}\n");
    return TD_WROTE_ALL;
}

const td_route td_preflight_route = {"OPTIONS", .needs_no_token = true, .write = write_preflight};

static const td_route *const routes[] = {
    &td_chat_route,
    &td_responses_route,
    &td_completions_route,
    &td_openai_embed_route,
    &td_tei_embed_route,
    &td_cohere_rerank_route,
    &td_cohere_v2_rerank_route,
    &td_tei_rerank_route,
    &td_models_route,
    &td_one_model_route,
    &td_tokenize_route,
    &td_detokenize_route,
    &td_tokenizer_info_route,
    &td_metrics_route,
    &(const td_route){"GET", "/health", .needs_no_token = true, .start = check_health,
                      .write = write_health},
};

static td_status refuse_path(const char *path, td_error *error)
{
    char known[sizeof error->message / 2] = "";
    size_t used = 0;

    for (size_t i = 0; i < TD_COUNT(routes) && used < sizeof known; i++) {
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i > 0 ? ", " : "",
                                 routes[i]->path);
    }
    return td_fail(error, TD_NOT_FOUND, "there is no route '%.*s'; there are /, %s",
                   TD_QUOTED(td_text_of(path)), known);
}

td_status td_route_at(const td_route **route, td_text *rest, const char *path, td_error *error)
{
    for (size_t i = 0; i < TD_COUNT(routes); i++) {
        const size_t size = strlen(routes[i]->path);
        const bool takes_name = routes[i]->path[size - 1] == '/';

        if (strncmp(path, routes[i]->path, size) == 0 && (takes_name || path[size] == '\0')) {
            *route = routes[i];
            *rest = takes_name ? td_text_of(path + size) : (td_text){0};
            return TD_OK;
        }
    }
    *route = td_page_route_at(path);
    return *route ? TD_OK : refuse_path(path, error);
}
