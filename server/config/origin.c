// An origin is SCHEME://HOST[:PORT]. Apps and browser extensions have schemes of their own.
#include "server/config/origin.h"

#include <string.h>
#include <strings.h>

#define NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._"

static size_t size_of_default_port(td_text origin)
{
    const char *port = strncasecmp(origin.data, "http:", 5) == 0    ? ":80"
                       : strncasecmp(origin.data, "https:", 6) == 0 ? ":443"
                                                                    : "";
    const size_t size = strlen(port);

    return memcmp(origin.data + origin.size - size, port, size) == 0 ? size : 0;
}

td_status td_origin_parse(td_text *origin, const char *value, td_error *error)
{
    const size_t scheme = strspn(value, NAME);

    *origin = (td_text){value, strlen(value)};
    if (strcmp(value, TD_ANY_ORIGIN) == 0) {
        return TD_OK;
    }
    if (strcmp(value, "null") == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "any web site can send the origin 'null'; serve your page over HTTP, and "
                       "allow its address");
    }
    if (scheme > 0 && strncmp(value + scheme, "://", 3) == 0) {
        const char *host = value + scheme + 3;
        const char *end = host + strspn(host, NAME ":[]");

        if ((end > host || strcmp(value, "file://") == 0) && end[*end == '/'] == '\0') {
            origin->size = (size_t)(end - value);
            origin->size -= size_of_default_port(*origin);
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "'%s' is not an origin; write a scheme, a host and any port, with no path and "
                   "no wildcard, as in http://localhost:3000",
                   value);
}
