// The files hold no secret, so they need no token. The page asks for one when it calls the API.
#include "server/http/page/page.h"

// It may load and call only the daemon, and no string can become markup or a script.
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

// Makes a string of a file in this folder. deploy/make/page.mk tells make of that.
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"server/http/page/" file "\"\n"             \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(page_html, "index.html");
EMBED(page_style, "style.css");
EMBED(page_icon, "icon.svg");
EMBED(page_main, "main.js");
EMBED(page_api, "api.js");
EMBED(page_reply, "reply.js");
EMBED(page_load, "load.js");

typedef struct {
    td_route route;
    const char *content;
} page_file;

static td_written write_file(td_buffer *out, td_http_request *request)
{
    td_write(out, TD_CONTAINER_OF(request->route, const page_file, route)->content);
    return TD_WROTE_ALL;
}

#define ROUTE(url, type)                                                                           \
    .route = {.method = "GET",                                                                     \
              .path = url,                                                                         \
              .content_type = type "; charset=utf-8",                                              \
              .page_policy = POLICY,                                                               \
              .needs_no_token = true,                                                              \
              .write = write_file}

static const page_file files[] = {
    {ROUTE("/", "text/html"), .content = page_html},
    {ROUTE("/page/style.css", "text/css"), .content = page_style},
    {ROUTE("/page/icon.svg", "image/svg+xml"), .content = page_icon},
    {ROUTE("/page/main.js", "text/javascript"), .content = page_main},
    {ROUTE("/page/api.js", "text/javascript"), .content = page_api},
    {ROUTE("/page/reply.js", "text/javascript"), .content = page_reply},
    {ROUTE("/page/load.js", "text/javascript"), .content = page_load},
};

const td_route *td_page_route_at(const char *path)
{
    for (size_t i = 0; i < TD_COUNT(files); i++) {
        if (strcmp(path, files[i].route.path) == 0) {
            return &files[i].route;
        }
    }
    return NULL;
}
