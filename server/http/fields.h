// The fields of a JSON body: how a route reads them, and which of them an error is about.
#ifndef TD_SERVER_HTTP_FIELDS_H
#define TD_SERVER_HTTP_FIELDS_H

#include "server/http/request.h"
#include "server/params/signature.h"

// A field of the API that a route follows, which tensord has no use for.
typedef struct {
    const char *name;
    const char *refusal; // why not, and what to do. NULL if no value could change the answer
    const char *usual;   // a string that asks for nothing, as false and an empty value do
} td_unused_field;

typedef struct {
    td_signature signature;
    const td_unused_field *unused[2]; // each list ends with a row that has no name
} td_fields;

// Reads a map as an RPC method reads its arguments, but a field that is null counts as absent, and
// 2.0 is an integer. On any thread, like the next.
td_status td_read_fields(void *target, td_http_request *request, const td_fields *fields,
                         const msgpack_object *map, td_error *error);

// The same for the value of the field `name`. If that is absent, the target gets the defaults.
td_status td_read_inner_fields(void *target, td_http_request *request, const td_fields *fields,
                               const char *name, const msgpack_object *value, td_error *error);

// Reads one value that is not absent, for a field whose type depends on the value.
td_status td_read_field(void *field, td_http_request *request, const td_param *param,
                        const msgpack_object *value, td_error *error);

static inline bool td_is_absent(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_NIL;
}

td_status td_refuse_type(const char *name, const msgpack_object *value, const char *expected,
                         td_error *error);

// A message about an argument starts with its name or its path, such as `messages[2].role`. This
// gives that path for the request's error, or a text with no data. Where the route calls the
// argument something else, it first puts that name in the message.
td_text td_field_at_fault(td_http_request *request);

#endif
