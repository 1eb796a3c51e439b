/*
 * The ways in which models write a call's arguments. A grammar spells them, and a reply's reader
 * turns them into JSON, so what the two must agree on is here. Both also take plain JSON for any
 * value, or for the whole of the parameters, which is how a grammar spells what a notation cannot.
 */
#pragma once

#include "common/base/json.h"
#include "worker/text/grammar/intern.h"

enum notation {
    NOTATION_JSON,
    NOTATION_GEMMA, /* {city:<|"|>Oslo<|"|>,days:[1,2]}: bare names, and strings with no escapes */
    NOTATION_XML, /* <parameter=city>\nOslo\n</parameter>\n: a string as it is, all else as JSON */
};

#define NOTATION_GEMMA_QUOTE "<|\"|>"
#define NOTATION_XML_OPEN "<parameter="
#define NOTATION_XML_CLOSE "</parameter>"

/*
 * In XML, 12 may be a number or a string, and only the tool's schema says which. For each parameter
 * this has the types that its text is read as, if it spells one of them. Any other text is a
 * string.
 */
struct parameter_types {
    struct intern names; /* to bits such as TYPE_ARRAY */
    unsigned others;
};

/* The result depends on the schema alone, which may be NULL or faulty. */
struct parameter_types parameter_types_find(json_object *schema);
unsigned parameter_types_of(const struct parameter_types *types, struct str name);
void parameter_types_free(struct parameter_types *types);
