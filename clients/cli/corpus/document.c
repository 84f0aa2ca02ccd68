// Gives a document memory of its own.
#include "clients/cli/corpus/document.h"

#include <string.h>

#include "proto/core/alloc.h"

static size_t size_with_nul(const char *string)
{
    return string ? strlen(string) + 1 : 0;
}

size_t td_document_size(const td_document *document)
{
    return size_with_nul(document->file) + size_with_nul(document->problem) + document->text.size +
           document->context.size + document->messages.size + document->tools.size +
           document->fields.size + document->input.size;
}

static const char *move(char **at, const char *bytes, size_t size)
{
    char *copy = *at;

    *at += size;
    return size > 0 ? memcpy(copy, bytes, size) : copy;
}

td_document *td_document_copy(const td_document *draft)
{
    td_document *copy = td_resize(NULL, 1, sizeof *copy + td_document_size(draft));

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
    if (draft->file) {
        copy->file = move(&at, draft->file, size_with_nul(draft->file));
    }
    if (draft->problem) {
        copy->problem = move(&at, draft->problem, size_with_nul(draft->problem));
    }
    return copy;
}

void td_documents_free(td_link *list)
{
    TD_LIST_EACH (link, list) {
        td_free(td_document_of(link));
    }
    td_list_init(list);
}
