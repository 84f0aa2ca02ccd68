// The parser is a state machine that looks at each byte a bounded number of times.
#include "engine/text/chat/reply.h"

#include "engine/text/chat/request.h"

#define LONG_ID_PREFIX "call_"
#define LONG_ID_SIZE 24
#define MAX_CALL_HEAD 256 // bytes of a name and an id, where no JSON delimits them

enum {
    OPENING, // reasoning may begin
    REASONING,
    AFTER_REASONING, // line breaks set the answer apart
    FIRST_WORD,      // a call may begin
    ANSWER,
    BEFORE_CALL, // its marker has been passed
    CALL_HEAD,   // the name, in TD_CALL_NAMED
    CALL_JSON,
    AFTER_CALL,  // punctuation, or another call
    AFTER_CALLS, // white space, before any more text
};

// Each state's function returns false when it must wait for more text.
typedef bool state_function(td_reply_parser *self);

typedef enum {
    ABSENT,
    UNDECIDED,
    PRESENT
} sighting;

static sighting look_for(const td_reply_parser *self, const char *marker)
{
    const size_t size = marker ? strlen(marker) : 0;
    const size_t seen = TD_MIN(size, self->size - self->at);

    if (!marker || memcmp(self->text + self->at, marker, seen) != 0) {
        return ABSENT;
    }
    return seen == size ? PRESENT : self->is_final ? ABSENT : UNDECIDED;
}

// Returns whether another byte follows them.
static bool pass_over(td_reply_parser *self, const char *bytes)
{
    while (self->at < self->size && self->text[self->at] && strchr(bytes, self->text[self->at])) {
        self->at++;
    }
    return self->at < self->size;
}

static bool pass_space(td_reply_parser *self)
{
    return pass_over(self, " \t\r\n");
}

static bool enter(td_reply_parser *self, int state)
{
    self->state = state;
    return true;
}

// ---- Text ----

// Adds what is pending, up to `at`, to a part that lies in the text.
static void extend(td_reply_parser *self, td_text *part)
{
    part->data = part->size > 0 ? part->data : self->text + self->pending;
    part->size += self->at - self->pending;
    self->pending = self->at;
}

static void extend_answer(td_reply_parser *self)
{
    if (!self->answer_room) {
        extend(self, &self->answer);
        return;
    }
    memcpy(self->answer_room + self->answer.size, self->text + self->pending,
           self->at - self->pending);
    self->answer = (td_text){self->answer_room, self->answer.size + self->at - self->pending};
    self->pending = self->at;
}

static bool open_reasoning(td_reply_parser *self)
{
    const td_reasoning_format *format = self->form.reasoning;

    if (!format) {
        return enter(self, FIRST_WORD);
    }
    if (!self->form.is_reasoning_open) {
        pass_space(self);

        const sighting opening = look_for(self, format->open);
        if (opening != PRESENT) {
            self->at = opening == ABSENT ? 0 : self->at;
            return opening == ABSENT && enter(self, FIRST_WORD);
        }
        self->at += strlen(format->open);
    }
    self->pending = self->at;
    self->is_reasoning = true;
    return enter(self, REASONING);
}

// Line breaks at its ends are not part of it.
static bool read_reasoning(td_reply_parser *self)
{
    const char *close = self->form.reasoning->close;

    while (pass_over(self, "\n")) {
        const sighting closing = look_for(self, close);

        if (closing == UNDECIDED) {
            return false;
        }
        if (closing == PRESENT) {
            self->at += strlen(close);
            self->is_reasoning = false;
            return enter(self, AFTER_REASONING);
        }
        self->pending = self->reasoning.size > 0 ? self->pending : self->at;
        self->at++;
        extend(self, &self->reasoning);
    }
    return false;
}

static bool leave_reasoning(td_reply_parser *self)
{
    const bool has_more = pass_over(self, "\n");

    self->pending = self->at;
    return has_more && enter(self, FIRST_WORD);
}

static bool begin_call(td_reply_parser *self, size_t marker_size)
{
    self->at += marker_size;
    self->scan = (td_call_scan){0};
    return enter(self, BEFORE_CALL);
}

static bool read_first_word(td_reply_parser *self)
{
    const td_tool_format *format = self->form.tools;

    if (!format) {
        return enter(self, ANSWER);
    }
    if (!pass_space(self) && !self->is_final) {
        return false;
    }
    if (format->layout == TD_CALL_BARE && look_for(self, "{") == PRESENT) {
        return begin_call(self, 0);
    }

    const sighting opening = look_for(self, format->open);
    return opening == PRESENT ? begin_call(self, strlen(format->open))
                              : opening == ABSENT && enter(self, ANSWER);
}

// White space waits, as it is not part of the answer if a call follows it.
static bool read_answer(td_reply_parser *self)
{
    const td_tool_format *format = self->form.tools;

    if (!format || format->layout == TD_CALL_BARE || self->form.is_constrained) {
        self->at = self->size;
        extend_answer(self);
        return false;
    }
    while (pass_space(self)) {
        const sighting opening = look_for(self, format->open);

        if (opening != ABSENT) {
            return opening == PRESENT && begin_call(self, strlen(format->open));
        }
        self->at++;
        extend_answer(self);
    }
    if (self->is_final) {
        extend_answer(self);
    }
    return false;
}

// ---- Calls ----

// What seemed to be a call has no name, so it is text.
static bool abandon_call(td_reply_parser *self)
{
    extend_answer(self);
    return enter(self, ANSWER);
}

static void list_call(td_reply_parser *self)
{
    const bool is_short = self->form.tools->has_short_ids;
    td_tool_calls *calls = &self->calls;

    if (calls->count > 0) {
        self->call_room[calls->count - 1] = calls->last;
    }
    calls->earlier = self->call_room;
    calls->last = (td_tool_call){LONG_ID_PREFIX, self->scan.name, {"", 0}};
    td_write_call_id(calls->last.id + (is_short ? 0 : strlen(LONG_ID_PREFIX)),
                     is_short ? TD_SHORT_ID_SIZE : LONG_ID_SIZE, self->id_seed + calls->count++);
    self->scan.is_listed = true;
}

static void update_arguments(td_reply_parser *self)
{
    const td_call_scan *scan = &self->scan;
    const size_t end = scan->arguments_end > 0 ? scan->arguments_end : self->at;

    if (scan->is_listed && scan->arguments_start > 0) {
        self->calls.last.arguments =
            (td_text){self->text + scan->arguments_start, end - scan->arguments_start};
    }
}

static bool end_call(td_reply_parser *self)
{
    if (!self->scan.is_listed) {
        return abandon_call(self);
    }
    update_arguments(self);
    if (self->calls.last.arguments.size == 0) {
        self->calls.last.arguments = (td_text){"{}", 2};
    }
    self->is_complete = self->calls.count == self->form.most_calls;
    return !self->is_complete && enter(self, AFTER_CALL);
}

static bool find_call(td_reply_parser *self)
{
    const td_call_layout layout = self->form.tools->layout;

    if (!pass_over(self, layout == TD_CALL_NAMED ? " \t\r\n" : " \t\r\n[")) {
        return self->is_final && abandon_call(self);
    }
    if (layout == TD_CALL_NAMED) {
        self->scan.value_start = self->at;
        return enter(self, CALL_HEAD);
    }
    return self->text[self->at] == '{' ? enter(self, CALL_JSON) : abandon_call(self);
}

static bool read_call_head(td_reply_parser *self)
{
    const char *marker = self->form.tools->before_arguments;
    td_call_scan *scan = &self->scan;

    for (sighting found; (found = look_for(self, marker)) != PRESENT; self->at++) {
        if (found == UNDECIDED) {
            return false;
        }
        if (self->at == self->size || self->at - scan->value_start > MAX_CALL_HEAD) {
            return abandon_call(self);
        }
    }

    const char *name = self->text + scan->value_start;
    const char *name_end = memchr(name, '[', self->size - scan->value_start);
    if (name_end == name) {
        return abandon_call(self);
    }
    self->at += strlen(marker);
    *scan = (td_call_scan){
        .depth = 1, .member = TD_AT_ARGUMENTS, .name = {name, (size_t)(name_end - name)}};
    list_call(self);
    return enter(self, CALL_JSON);
}

// With no marker, only the name of a tool tells a call from an answer in JSON.
static void take_name(td_reply_parser *self, td_text name)
{
    td_call_scan *scan = &self->scan;

    scan->seems_an_answer = !json_object_getn(self->tool_names, name.data, name.size);
    if (!scan->is_listed && name.size > 0 &&
        !(scan->seems_an_answer && self->form.tools->layout == TD_CALL_BARE)) {
        scan->name = name;
        list_call(self);
    }
}

static void take_key(td_call_scan *scan, td_text key)
{
    if (td_is_word(key, "name")) {
        scan->member = TD_AT_NAME;
    } else if (td_is_word(key, "arguments") || td_is_word(key, "parameters")) {
        scan->member = scan->arguments_start > 0 ? TD_AT_OTHER : TD_AT_ARGUMENTS;
    } else {
        scan->member = TD_AT_OTHER;
        scan->seems_an_answer = !td_is_word(key, "type");
    }
}

// A string, an object or a list has ended, at `at`, among the members of the call.
static void end_value(td_reply_parser *self)
{
    td_call_scan *scan = &self->scan;
    const char *start = self->text + scan->value_start;
    const td_text inside = {start + 1, self->at - scan->value_start - 2};

    if (scan->member == TD_AT_KEY) {
        take_key(scan, inside);
        return;
    }
    if (scan->member == TD_AT_NAME && *start == '"') {
        take_name(self, inside);
    } else if (scan->member == TD_AT_ARGUMENTS) {
        scan->arguments_end = self->at;
    }
    scan->member = TD_AT_OTHER;
}

static void begin_value(td_reply_parser *self)
{
    td_call_scan *scan = &self->scan;

    if (scan->depth == 1) {
        scan->value_start = self->at - 1;
        scan->arguments_start =
            scan->member == TD_AT_ARGUMENTS ? scan->value_start : scan->arguments_start;
    }
}

static void scan_byte(td_reply_parser *self)
{
    td_call_scan *scan = &self->scan;
    const char byte = self->text[self->at++];
    bool ends_value = false;

    if (scan->in_string) {
        ends_value = byte == '"' && !scan->after_backslash;
        scan->in_string = !ends_value;
        scan->after_backslash = byte == '\\' && !scan->after_backslash;
    } else if (byte == '"' || byte == '{' || byte == '[') {
        begin_value(self);
        scan->in_string = byte == '"';
        scan->depth += !scan->in_string;
    } else if (byte == '}' || byte == ']') {
        ends_value = true;
        scan->depth--;
    } else if (byte == ',' && scan->depth == 1) {
        scan->member = TD_AT_KEY;
    }
    if (ends_value && scan->depth == 1) {
        end_value(self);
    }
}

// It does not check the JSON: a client gets the arguments as the model wrote them. A marker outside
// a string ends a call that lacks a bracket.
static bool read_call_json(td_reply_parser *self)
{
    const td_tool_format *format = self->form.tools;
    const td_call_scan *scan = &self->scan;

    while (self->at < self->size) {
        const sighting marker =
            scan->in_string ? ABSENT : look_for(self, format->close ? format->close : format->open);

        if (marker == UNDECIDED) {
            break;
        }
        if (marker == PRESENT) {
            return end_call(self);
        }
        scan_byte(self);
        if (scan->depth == 0 || (format->layout == TD_CALL_NAMED && scan->arguments_end)) {
            return end_call(self);
        }
        if (format->layout == TD_CALL_BARE && scan->seems_an_answer && !scan->is_listed) {
            return abandon_call(self);
        }
    }
    update_arguments(self);
    return self->is_final && !scan->is_listed && abandon_call(self);
}

static bool leave_call(td_reply_parser *self)
{
    const td_tool_format *format = self->form.tools;
    const bool has_more = pass_over(self, " \t\r\n,]}");
    const sighting closing = look_for(self, format->close);

    self->pending = self->at;
    if (!has_more || closing == UNDECIDED) {
        return false;
    }
    if (self->text[self->at] == '{' && format->layout != TD_CALL_NAMED) {
        return begin_call(self, 0);
    }
    self->pending = self->at += closing == PRESENT ? strlen(format->close) : 0;
    return enter(self, AFTER_CALLS);
}

static bool resume_text(td_reply_parser *self)
{
    const bool has_more = pass_space(self);

    self->pending = self->answer.size > 0 ? self->pending : self->at;
    return has_more && enter(self, FIRST_WORD);
}

void td_reply_parse(td_reply_parser *parser, size_t size, bool is_final)
{
    static state_function *const states[] = {
        [OPENING] = open_reasoning,
        [REASONING] = read_reasoning,
        [AFTER_REASONING] = leave_reasoning,
        [FIRST_WORD] = read_first_word,
        [ANSWER] = read_answer,
        [BEFORE_CALL] = find_call,
        [CALL_HEAD] = read_call_head,
        [CALL_JSON] = read_call_json,
        [AFTER_CALL] = leave_call,
        [AFTER_CALLS] = resume_text,
    };

    parser->size = size;
    parser->is_final = is_final;
    while (!parser->is_complete && states[parser->state](parser)) {
    }
}

bool td_reply_is_marker(const td_reply_form *form, td_text piece)
{
    const td_reasoning_format *reasoning = form->reasoning;
    const td_tool_format *tools = form->tools;
    const char *const markers[] = {
        reasoning ? reasoning->open : NULL, reasoning ? reasoning->close : NULL,
        tools ? tools->open : NULL,         tools ? tools->close : NULL,
        tools ? tools->before_id : NULL,    tools ? tools->before_arguments : NULL,
    };

    for (size_t i = 0; i < TD_COUNT(markers); i++) {
        if (markers[i] && td_is_word(piece, markers[i])) {
            return true;
        }
    }
    return false;
}
