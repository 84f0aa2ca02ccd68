// A token is written as its content, or as an object with that and its flags. The order of the
// result matters: new tokens are numbered in it, and a token's last entry gives its flags.
#include "engine/text/files/special_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"

static const char *const roles[TD_TOKEN_ROLES] = {
    [TD_BOS_TOKEN] = "bos_token",   [TD_EOS_TOKEN] = "eos_token", [TD_UNK_TOKEN] = "unk_token",
    [TD_SEP_TOKEN] = "sep_token",   [TD_PAD_TOKEN] = "pad_token", [TD_CLS_TOKEN] = "cls_token",
    [TD_MASK_TOKEN] = "mask_token",
};

typedef struct {
    int64_t id;
    size_t order;
    json_t *token;
} numbered_token;

typedef struct {
    const td_token_files *files;
    const json_t *special_map; // NULL where added_tokens_decoder has taken its place
    bool lacks_memory;

    json_t *named;           // maps bos_token and the like to a token
    json_t *extra;           // a list of the special tokens that have no name
    json_t *named_contents;  // a set
    json_t *listed_contents; // a set, of the tokens that need no further entry
    json_t *entries;         // the result

    numbered_token *numbered;
    size_t numbered_count;
    size_t numbered_capacity;
} gathering;

static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static bool is_special(const json_t *token)
{
    return json_is_string(token) || json_is_true(json_object_get(token, "special"));
}

// It takes `value`, which is NULL if memory was short.
static void put(gathering *self, json_t *object, const char *key, json_t *value)
{
    self->lacks_memory |= json_object_set_new(object, key, value) != 0;
}

// A new entry of "added_tokens", or NULL.
static json_t *entry_for(json_t *token, bool special)
{
    json_t *entry = json_pack("{s:s, s:b}", "content", content_of(token), "normalized", !special);

    if (entry && ((json_is_object(token) && json_object_update(entry, token) != 0) ||
                  json_object_set_new(entry, "special", json_boolean(special)) != 0)) {
        json_decref(entry);
        return NULL;
    }
    return entry;
}

// ---- Special tokens ----

static bool is_role(const char *key)
{
    for (int role = 0; role < TD_TOKEN_ROLES; role++) {
        if (strcmp(key, roles[role]) == 0) {
            return true;
        }
    }
    return false;
}

// Any key that ends in _token names one. Null takes back a class's default. The plain strings that
// tokenizer_config.json has under names of the model's own are taken in a `late` round.
static void name_tokens_of(gathering *self, const json_t *file, bool late)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)file, key, value) {
        const char *ending = strrchr(key, '_');
        const bool is_late = file == self->files->config && json_is_string(value) && !is_role(key);

        if (ending && strcmp(ending, "_token") == 0 && is_late == late &&
            (content_of(value) || json_is_null(value))) {
            put(self, self->named, key, json_incref(value));
        }
    }
    json_object_foreach (late ? json_object_get(file, "extra_special_tokens") : NULL, key, value) {
        put(self, self->named, key, json_incref(value));
    }
}

static void find_named(gathering *self, const td_tokenizer_class *class)
{
    const char *key;
    json_t *token;

    for (int role = 0; role < TD_TOKEN_ROLES; role++) {
        const char *content = class->tokens[role];
        put(self, self->named, roles[role], content ? json_string(content) : json_null());
    }
    for (int round = 0; round < 2; round++) {
        name_tokens_of(self, self->files->config, round > 0);
        name_tokens_of(self, self->special_map, round > 0);
    }
    token = json_object_get(self->named, roles[TD_MASK_TOKEN]);
    if (class->mask_takes_space && json_is_string(token)) {
        put(self, self->named, roles[TD_MASK_TOKEN],
            json_pack("{s:O, s:b}", "content", token, "lstrip", true));
    }
    json_object_foreach (self->named, key, token) {
        if (content_of(token)) {
            put(self, self->named_contents, content_of(token), json_true());
        }
    }
}

static void add_extra(gathering *self, const json_t *list, bool makes_special)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *token = json_array_get(list, i);

        if (content_of(token)) {
            json_t *copy = json_is_object(token) && makes_special ? entry_for(token, true)
                                                                  : json_incref(token);
            self->lacks_memory |= json_array_append_new(self->extra, copy) != 0;
        }
    }
}

// additional_special_tokens is the older name of the list. Returns that list if it counts only
// after added_tokens.json has been read, and so makes none of that file's tokens special.
static const json_t *find_extra(gathering *self)
{
    const json_t *older = json_object_get(self->files->config, "additional_special_tokens");
    const json_t *newer = json_object_get(self->files->config, "extra_special_tokens");
    const json_t *mapped_older = json_object_get(self->special_map, "additional_special_tokens");
    const json_t *mapped_newer = json_object_get(self->special_map, "extra_special_tokens");
    const bool is_newer_empty = json_array_size(newer) + json_object_size(newer) == 0;
    const json_t *list = older && is_newer_empty ? older : newer;

    add_extra(self, list, false);
    add_extra(self, mapped_newer, true);
    if ((list && !json_is_object(list)) || json_is_array(mapped_newer)) {
        return NULL;
    }
    return mapped_older ? mapped_older : older;
}

// ---- Tokens that have ids ----

// It takes `token`, which is NULL if memory was short.
static void add_numbered(gathering *self, int64_t id, json_t *token)
{
    const size_t count = self->numbered_count;

    if (token &&
        td_reserve(&self->numbered, &self->numbered_capacity, count + 1, sizeof *self->numbered)) {
        self->numbered[self->numbered_count++] = (numbered_token){id, count, token};
    } else {
        json_decref(token);
        self->lacks_memory = true;
    }
}

static void number_from_decoder(gathering *self, json_t *decoder)
{
    const char *key;
    json_t *token;

    json_object_foreach (decoder, key, token) {
        if (content_of(token)) {
            add_numbered(self, strtoll(key, NULL, 10), json_incref(token));
        }
    }
}

// The set of the tokens in added_tokens.json that are special from the start, and so are matched
// before a text is normalized.
static json_t *early_specials(gathering *self)
{
    json_t *contents = json_object();

    for (int role = 0; role < TD_TOKEN_ROLES; role++) {
        const json_t *mapped = json_object_get(self->special_map, roles[role]);
        const char *content =
            mapped ? content_of(mapped)
                   : json_string_value(json_object_get(self->files->config, roles[role]));
        if (content) {
            put(self, contents, content, json_true());
        }
    }
    for (size_t i = 0; i < json_array_size(self->extra); i++) {
        put(self, contents, content_of(json_array_get(self->extra, i)), json_true());
    }
    return contents;
}

static void number_from_older_files(gathering *self, const json_t *own_entries)
{
    json_t *specials = early_specials(self);
    const char *content;
    json_t *id;

    json_object_foreach (self->files->added_ids, content, id) {
        const bool special = json_object_get(specials, content) != NULL;

        add_numbered(self, json_integer_value(id),
                     json_pack("{s:s, s:b, s:b}", "content", content, "special", special,
                               "normalized", !special));
    }
    json_decref(specials);

    for (size_t i = 0; i < json_array_size(own_entries); i++) {
        json_t *entry = json_array_get(own_entries, i);
        const json_t *own_id = json_object_get(entry, "id");

        add_numbered(self, own_id ? json_integer_value(own_id) : INT32_MAX + (int64_t)i,
                     json_incref(entry));
    }
}

static int by_id(const void *left, const void *right)
{
    const numbered_token *a = left;
    const numbered_token *b = right;

    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : (a->order > b->order) - (a->order < b->order);
}

// ---- The result ----

static void list_token(gathering *self, json_t *token)
{
    const bool special =
        is_special(token) || json_object_get(self->named_contents, content_of(token));

    self->lacks_memory |= json_array_append_new(self->entries, entry_for(token, special)) != 0;
}

// A token that has a role takes its flags from the files that give it an id.
static void replace_named(gathering *self, json_t *token)
{
    for (int role = 0; role < TD_TOKEN_ROLES; role++) {
        const char *content = content_of(json_object_get(self->named, roles[role]));

        if (content && strcmp(content, content_of(token)) == 0) {
            put(self, self->named, roles[role], json_incref(token));
        }
    }
}

// Of several tokens with one id, the last counts.
static void list_numbered(gathering *self)
{
    if (self->numbered_count > 0) {
        qsort(self->numbered, self->numbered_count, sizeof *self->numbered, by_id);
    }
    for (size_t i = 0; i < self->numbered_count; i++) {
        json_t *token = self->numbered[i].token;
        const bool is_replaced =
            i + 1 < self->numbered_count && self->numbered[i + 1].id == self->numbered[i].id;

        replace_named(self, token);
        if (!is_replaced) {
            list_token(self, token);
            put(self, self->listed_contents, content_of(token), json_true());
        }
    }
}

// `seen` is a set of the tokens that were given as plain content.
static void list_special(gathering *self, json_t *token, json_t *seen)
{
    const char *content = content_of(token);

    if (!content || json_object_get(self->listed_contents, content)) {
        return;
    }
    if (json_is_string(token)) {
        if (json_object_get(seen, content)) {
            return;
        }
        put(self, seen, content, json_true());
    }
    list_token(self, token);
}

static void list_specials(gathering *self, json_t *named)
{
    json_t *seen = json_object();
    const char *key;
    json_t *token;

    json_object_foreach (self->named, key, token) {
        list_special(self, token, seen);
        if (content_of(token)) {
            put(self, named, key, json_string(content_of(token)));
        }
    }
    for (size_t i = 0; i < json_array_size(self->extra); i++) {
        list_special(self, json_array_get(self->extra, i), seen);
    }
    json_decref(seen);
}

static void gather(gathering *self, const json_t *own_entries, json_t *named,
                   const td_tokenizer_class *class)
{
    json_t *decoder = json_object_get(self->files->config, "added_tokens_decoder");

    self->special_map = decoder ? NULL : self->files->special_map;
    find_named(self, class);
    const json_t *late_extra = find_extra(self);

    for (size_t i = 0; !class->rebuilds && i < json_array_size(own_entries); i++) {
        json_t *entry = json_array_get(own_entries, i);

        self->lacks_memory |= json_array_append(self->entries, entry) != 0;
        put(self, self->listed_contents, content_of(entry), json_true());
    }
    if (decoder) {
        number_from_decoder(self, decoder);
    } else {
        number_from_older_files(self, own_entries);
    }
    list_numbered(self);
    add_extra(self, late_extra, true);
    list_specials(self, named);
}

bool td_gather_special_tokens(json_t *tokenizer, json_t *named, const td_token_files *files,
                              const td_tokenizer_class *class)
{
    gathering self = {
        .files = files,
        .named = json_object(),
        .extra = json_array(),
        .named_contents = json_object(),
        .listed_contents = json_object(),
        .entries = json_array(),
    };

    gather(&self, json_object_get(tokenizer, "added_tokens"), named, class);
    put(&self, tokenizer, "added_tokens", self.entries);

    for (size_t i = 0; i < self.numbered_count; i++) {
        json_decref(self.numbered[i].token);
    }
    td_free(self.numbered);
    json_decref(self.named);
    json_decref(self.extra);
    json_decref(self.named_contents);
    json_decref(self.listed_contents);
    return !self.lacks_memory;
}
