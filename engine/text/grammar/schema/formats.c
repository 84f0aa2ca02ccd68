// Each pattern takes the usual forms of its standard, and nothing that a validator would refuse.
#include "engine/text/grammar/schema/formats.h"

#include <string.h>

#include "proto/core/base.h"

// RFC 3339. There is no year 0, and no leap second.
#define YEAR "(000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d{3})"
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[-+]" MINUTE ")"

#define AMOUNT "\\d{1,5}"
#define HOURS "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define DAYS "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"

// Six labels of 40 characters keep a name within DNS's limit.
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define DOMAIN "(" LABEL "\\.){1,5}[a-zA-Z]{2,24}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 "(" OCTET "\\.){3}" OCTET

#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(most) GROUP "(:" GROUP "){0," #most "}"
#define SHORTENED(before, after) "|(" GROUPS(before) ")?::(" GROUPS(after) ")?"
#define IPV6                                                                                       \
    "((" GROUP ":){7}" GROUP "|::" GROUPS(6) "|" GROUPS(6) "::" SHORTENED(0, 5) SHORTENED(1, 4)    \
        SHORTENED(2, 3) SHORTENED(3, 2) SHORTENED(4, 1) SHORTENED(5, 0) ")"

#define MAIL_WORD "[a-zA-Z0-9_%+'-]{1,20}"

// RFC 3986.
#define SEGMENT "([a-zA-Z0-9._~!$&'()*+,;=:@-]|%" HEX HEX ")"
#define URI                                                                                        \
    "^[a-z][a-z0-9+.-]{0,30}:(//(" LABEL "(\\." LABEL "){0,5}(:[1-9]\\d{0,4})?)(/" SEGMENT         \
    "*)*|" SEGMENT "+(/" SEGMENT "*)*)(\\?(" SEGMENT "|[/?])*)?(#(" SEGMENT "|[/?])*)?$"

#define UUID(version, variant)                                                                     \
    "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"

static const struct {
    const char *name;
    const char *pattern;
} formats[] = {
    {"date-time", "^" DATE "T" TIME "$"},
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" AMOUNT "W)$"},
    {"email", "^" MAIL_WORD "(\\." MAIL_WORD "){0,2}@" DOMAIN "$"},
    {"hostname", "^" LABEL "(\\." LABEL "){0,5}$"},
    {"ipv4", "^" IPV4 "$"},
    {"ipv6", "^" IPV6 "$"},
    {"uri", URI},
    {"uuid", UUID(HEX, HEX)},

    // Pydantic writes these too.
    {"uuid4", UUID("4", "[89abAB]")},
    {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$"},
    {"binary", ""},
    {"password", ""},
    {"path", ""},
};

const char *td_format_pattern(const char *format)
{
    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        if (strcmp(formats[i].name, format) == 0) {
            return formats[i].pattern;
        }
    }
    return NULL;
}
