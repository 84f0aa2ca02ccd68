// Gives a document memory of its own.
#include "clients/cli/corpus/document.h"

#include <string.h>

#include "proto/core/alloc.h"

#define STRINGS 8 // in a document, each with a NUL

static size_t size_of(const char *string)
{
    return string ? strlen(string) : 0;
}

size_t td_document_size(const td_document *document)
{
    return size_of(document->file) + size_of(document->problem) + document->text.size +
           document->context.size + document->messages.size + document->tools.size +
           document->fields.size + document->input.size;
}

static const char *move(char **at, const char *bytes, size_t size)
{
    char *copy = *at;

    *at += size + 1;
    copy[size] = '\0';
    return size > 0 ? memcpy(copy, bytes, size) : copy;
}

td_document *td_document_copy(const td_document *draft)
{
    td_document *copy = td_resize(NULL, 1, sizeof *copy + td_document_size(draft) + STRINGS);

    if (!copy) {
        return NULL;
    }
    td_text *const texts[] = {&copy->text,  &copy->context, &copy->messages,
                              &copy->tools, &copy->fields,  &copy->input};
    char *at = (char *)(copy + 1);

    *copy = *draft;
    td_list_init(&copy->link);
    for (size_t i = 0; i < TD_COUNT(texts); i++) {
        texts[i]->data = move(&at, texts[i]->data, texts[i]->size);
    }
    copy->file = draft->file ? move(&at, draft->file, strlen(draft->file)) : NULL;
    copy->problem = draft->problem ? move(&at, draft->problem, strlen(draft->problem)) : NULL;
    return copy;
}

void td_documents_free(td_link *list)
{
    TD_LIST_EACH (link, list) {
        td_free(td_document_of(link));
    }
    td_list_init(list);
}
