/* The --config file: one YAML mapping, whose keys are the flags' names. */
#include "common/base/file.h"
#include "common/options/table.h"
#include "common/options/yaml_json.h"

/* libyaml's time grows with the square of the nesting, which this bounds. */
#define MAX_FILE_BYTES (64 * KIB)
#define MAX_TAB_REPAIRS 256

static size_t line_of(const yaml_node_t *node)
{
    return node->start_mark.line + 1;
}

/* Loads the first document, and makes sure that any others are empty. Returns 0 or a line. */
static size_t load_once(struct str text, yaml_document_t *document, struct error *error)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) {
        error_set(error, "out of memory");
        return 1;
    }
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.length);
    bool loaded = yaml_parser_load(&parser, document);
    size_t bad_line = 0;
    yaml_document_t next;
    for (bool more = loaded; more && bad_line == 0 && yaml_parser_load(&parser, &next);) {
        const yaml_node_t *root = yaml_document_get_root_node(&next);
        more = root != NULL;
        if (root && !option_yaml_is_null(root)) {
            bad_line = line_of(root);
            error_set(error, "a second YAML document starts here; the file may hold only one");
        }
        yaml_document_delete(&next);
    }
    if (!loaded || parser.error != YAML_NO_ERROR) {
        /* An unclosed quote or a missing colon is noticed lines after where it is. */
        bool is_late = parser.error == YAML_SCANNER_ERROR && parser.context &&
                       !(parser.problem && strstr(parser.problem, "tab"));
        bad_line = parser.error == YAML_READER_ERROR ? file_line_at(text, parser.problem_offset)
                   : is_late                         ? parser.context_mark.line + 1
                                                     : parser.problem_mark.line + 1;
        error_set(error, "invalid YAML: %s%s%s", parser.problem ? parser.problem : "out of memory",
                  parser.context ? " " : "", parser.context ? parser.context : "");
    }
    yaml_parser_delete(&parser);
    if (loaded && bad_line != 0)
        yaml_document_delete(document);
    return bad_line;
}

/* Turns the tabs that indent a line into spaces, and returns whether there were any. */
static bool repair_tabs(struct buffer *text, size_t line)
{
    size_t offset = 0;
    for (; offset < text->length && line > 1; offset++)
        line -= text->data[offset] == '\n';
    bool found = false;
    for (; offset < text->length && strchr(" \t-", text->data[offset]); offset++) {
        if (text->data[offset] == '\t') {
            text->data[offset] = ' ';
            found = true;
        }
    }
    return found;
}

/* The first line with a key that `blank` indents, or 0. */
static size_t find_indented_key(struct str text, char blank)
{
    for (size_t number = 1; text.length > 0; number++) {
        struct str line = str_split(&text, '\n'), content = str_trim(line);
        if (content.length > 0 && !strchr("-#", content.data[0]) &&
            memchr(content.data, ':', content.length) &&
            memchr(line.data, blank, (size_t)(content.data - line.data)))
            return number;
    }
    return 0;
}

/* YAML forbids indenting with tabs, but they can mean only one thing unless spaces do so too. */
static size_t load(struct buffer *text, yaml_document_t *document, struct error *error)
{
    size_t tab_line = find_indented_key(buffer_str(text), '\t');
    size_t space_line = find_indented_key(buffer_str(text), ' ');
    for (size_t repairs = 0, repaired_line = 0;; repairs++) {
        size_t bad_line = load_once(buffer_str(text), document, error);
        if (bad_line != 0 && bad_line == repaired_line)
            error_prefix(error, "the line is indented with a tab");
        if (bad_line == 0 || repairs == MAX_TAB_REPAIRS || !repair_tabs(text, bad_line))
            return bad_line;
        if (tab_line != 0 && space_line != 0 && bad_line >= tab_line) {
            error_format(error,
                         "the line is indented with a tab, and line %zu with spaces; use "
                         "only spaces",
                         space_line);
            return bad_line;
        }
        repaired_line = bad_line;
    }
}

static bool set_scalar(struct option_table *table, struct option_match match, struct str key,
                       const yaml_node_t *value, struct error *error)
{
    if (option_yaml_is_null(value))
        return true;
    if (value->type != YAML_SCALAR_NODE)
        return error_set(error, "%.*s takes a plain value, with nothing nested under it",
                         STR_ARG(key));
    return option_table_set(table, match, OPTION_FROM_FILE, key, option_yaml_text(value), error);
}

static bool set_as_json(struct option_table *table, struct option_match match, struct str key,
                        yaml_document_t *document, const yaml_node_t *value, struct error *error)
{
    struct buffer json = {0};
    bool ok = option_yaml_to_json(document, value, MAX_FILE_BYTES, &json, error)
                  ? option_table_set(table, match, OPTION_FROM_FILE, key, buffer_str(&json), error)
                  : error_set(error, "%.*s %s", STR_ARG(key), error->message);
    buffer_free(&json);
    return ok;
}

static bool set_pair(struct option_table *table, yaml_document_t *document, const yaml_node_t *key,
                     const yaml_node_t *value, struct error *error)
{
    if (key->type != YAML_SCALAR_NODE)
        return error_set(error, "expected an option's name");
    struct str name = str_trim(option_yaml_text(key));
    name = str_skip(name, str_starts_with(name, STR("--")) ? 2 : 0);
    struct option_match match = option_table_find(table, name);
    if (!option_is_known(match))
        return option_table_refuse(table, "key", "", name, error);
    if (match.member.length > 0)
        return set_as_json(table, match, name, document, value, error);
    if (match.entry && match.entry->file_line != 0)
        return error_set(error, "%.*s is already set on line %zu; keep one of the two",
                         STR_ARG(name), match.entry->file_line);
    if (match.entry)
        match.entry->file_line = line_of(key);

    if (value->type != YAML_SCALAR_NODE &&
        (!match.entry || match.entry->spec->kind == OPTION_OBJECT))
        return set_as_json(table, match, name, document, value, error);
    if (value->type != YAML_SEQUENCE_NODE)
        return set_scalar(table, match, name, value, error);
    const yaml_node_item_t *item = value->data.sequence.items.start;
    const yaml_node_item_t *end = value->data.sequence.items.top;
    if (match.entry->spec->kind != OPTION_LIST && end - item > 1)
        return error_set(error, "%.*s takes one value, not a list", STR_ARG(name));
    for (; item < end; item++) {
        if (!set_scalar(table, match, name, yaml_document_get_node(document, *item), error))
            return false;
    }
    return true;
}

/* What comes with text that is pasted from a page, and that YAML's own errors do not name. */
static void add_paste_hint(struct str text, size_t bad_line, struct error *error)
{
    size_t space = str_find(text, STR("\u00A0"));
    size_t fence = str_find(text, STR("```"));
    if (space != STR_NOT_FOUND && file_line_at(text, space) <= bad_line)
        error_set(error, "%s (line %zu has a no-break space; type a plain one)", error->message,
                  file_line_at(text, space));
    else if (fence != STR_NOT_FOUND && file_line_at(text, fence) == bad_line)
        error_set(error, "%s (remove the Markdown fence)", error->message);
}

struct reading {
    struct option_table *table;
    const char *path;
    struct buffer text;
};

static void report_line(const struct reading *reading, size_t line, struct error *problem)
{
    add_paste_hint(buffer_str(&reading->text), line, problem);
    error_format_prefix(problem, "%s: line %zu", reading->path, line);
    option_report_problem(&reading->table->report, problem);
}

static void set_all(const struct reading *reading, yaml_document_t *document)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    struct error problem;
    if (!root || option_yaml_is_null(root))
        return;
    if (root->type != YAML_MAPPING_NODE) {
        error_format(&problem, "expected lines of \"key: value\", with a space after the colon");
        report_line(reading, line_of(root), &problem);
        return;
    }
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top && !option_report_is_full(&reading->table->report);
         pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(document, pair->value);
        if (!set_pair(reading->table, document, key, value, &problem))
            report_line(reading, line_of(key), &problem);
    }
}

void option_table_read_file(struct option_table *table, const char *path)
{
    struct reading reading = {table, path, .text = {0}};
    struct error problem;
    yaml_document_t document;
    if (!file_read_text(path, MAX_FILE_BYTES, &reading.text, &problem)) {
        option_report_problem(&table->report, &problem);
    } else {
        size_t bad_line = load(&reading.text, &document, &problem);
        if (bad_line != 0) {
            report_line(&reading, bad_line, &problem);
        } else {
            set_all(&reading, &document);
            yaml_document_delete(&document);
        }
    }
    buffer_free(&reading.text);
}
