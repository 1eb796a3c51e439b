/* Each keeps to the common part of its standard, which strict parsers also take. */
#include "worker/text/grammar/schema/formats.h"

#include "common/base/macros.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "(" YEAR                                                                                       \
    "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"         \
    "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_MINUTE ")"
#define AMOUNT "\\d{1,6}"
#define DURATION_TIME                                                                              \
    "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define DURATION_DATE                                                                              \
    "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant)                                                                     \
    "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
/* A network has no bit set past its prefix, so the prefix's last octet is a multiple of these. */
#define OF_128 "0|128"
#define OF_64 OF_128 "|64|192"
#define OF_32 OF_64 "|32|96|160|224"
#define OF_16 OF_32 "|16|48|80|112|144|176|208|240"
#define OF_8 OF_16 "|8|24|40|56|72|88|104|120|136|152|168|184|200|216|232|248"
#define OF_4 "(10)?[048]|1?[2468][048]|1?[13579][26]|2[024][048]|2[135]2|2[13]6"
#define OF_2 "(10|1?[1-9]|2[0-4])?[02468]|25[024]"
/* clang-format off */
#define PREFIX_END(zeros, a, b, c, d, e, f, g, h) \
    "(" OF_128 ")" zeros "/" #a "|(" OF_64 ")" zeros "/" #b "|(" OF_32 ")" zeros "/" #c \
    "|(" OF_16 ")" zeros "/" #d "|(" OF_8 ")" zeros "/" #e "|(" OF_4 ")" zeros "/" #f \
    "|(" OF_2 ")" zeros "/" #g "|" OCTET zeros "/" #h
#define IPV4_NETWORK \
    "(0\\.0\\.0\\.0/0|" PREFIX_END("\\.0\\.0\\.0", 1, 2, 3, 4, 5, 6, 7, 8) \
    "|" OCTET "\\.(" PREFIX_END("\\.0\\.0", 9, 10, 11, 12, 13, 14, 15, 16) \
    "|" OCTET "\\.(" PREFIX_END("\\.0", 17, 18, 19, 20, 21, 22, 23, 24) \
    "|" OCTET "\\.(" PREFIX_END("", 25, 26, 27, 28, 29, 30, 31, 32) "))))"
/* clang-format on */
#define WORD HEX "{1,4}"
#define WORDS(more) "(" WORD "(:" WORD "){0," #more "})?"
#define IPV6                                                                                                   \
    "((" WORD ":){7}" WORD                                                                                     \
    "|::" WORDS(6) "|" WORDS(0) "::" WORDS(5) "|" WORDS(1) "::" WORDS(4) "|" WORDS(2) "::" WORDS(3) "|" WORDS( \
        3) "::" WORDS(2) "|" WORDS(4) "::" WORDS(1) "|" WORDS(5) "::" WORDS(0) "|" WORDS(6) "::)"

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
#define URI_PART(more) "([a-zA-Z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")*"
#define URI_TAIL "(/" URI_PART(":@/") ")?(\\?" URI_PART(":@/?") ")?(#" URI_PART(":@/?") ")?"
#define URI "[a-z][a-z0-9+.-]{0,15}://[a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*(:[1-5]?\\d{1,4})?" URI_TAIL

#define URI_REFERENCE "(" URI "|(?!//)(?![^/?#]*:)" URI_TAIL ")"
#define EMAIL ATOM "(\\." ATOM ")*@(" LABEL "\\.){1,4}[a-zA-Z]{2,24}"
#define HOSTNAME LABEL "(\\." LABEL "){0,5}"
#define VARIABLE "\\w+(\\.\\w+)*(\\*|:[1-9]\\d{0,2})?"
#define URI_TEMPLATE                                                                               \
    "([a-zA-Z0-9._~!#$&()*+,/:;=?@-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
#define POINTER "(/([^/~]|~[01])*)*"

/* Also with no host, as in urn:a:b or file:///a; and an address with a domain of one label. */
#define AUTHORITY "//(" URI_PART(":") "@)?(" URI_PART("") "|\\[" IPV6 "\\])(:\\d*)?"
#define URI_REST(more) "(" AUTHORITY "|(?!//)" URI_PART(more) ")" URI_TAIL
#define ANY_URI "[a-zA-Z][a-zA-Z0-9+.-]*:" URI_REST(":@")
#define ANY_URI_REFERENCE "(" ANY_URI "|" URI_REST("@") ")"
#define ANY_EMAIL ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")*"

/* What JavaScript, Python and Rust all take as a regular expression, with groups up to 3 deep. */
#define RE_ESCAPE "\\\\[dDsSwWnrt$()*+./?\\[\\\\\\]^{|}]"
#define RE_MEMBER "(a-[f-z]|A-[F-Z]|[01]-[1-9]|[a-zA-Z0-9 !#$%'()*+,./:;=?@_{}]|" RE_ESCAPE ")"
#define RE_ATOM "[^\\x00-\\x1f$()*+?\\[\\\\\\]^{|}]|" RE_ESCAPE "|\\[\\^?-?" RE_MEMBER "+-?\\]"
#define RE_COUNT                                                                                   \
    "(([*+?]|\\{(\\d{1,3},?|[01],[1-9]|\\d,(9|[1-9]\\d\\d?)|2,[2-8]|3,[3-8]|4,[4-8])\\})[?]?)?"
#define RE(groups) "((" RE_ATOM groups ")" RE_COUNT "|[$^|])*"
#define RE_GROUP(inner) "|\\((\\?:)?" inner "\\)"

#define BASE64(digit) "^(" digit "{4})*(" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?$"

static const struct {
    const char *name;
    const char *common;
    const char *wide;
    enum draft since; /* of those that have a wide pattern */
    const char *valid;
} formats[] = {
    {"date", "^" DATE "$", "^\\d{4}-\\d\\d-\\d\\d$", .since = DRAFT_7},
    {"time", "^" TIME "$", "^\\d\\d:\\d\\d", .since = DRAFT_7},
    {"date-time", "^" DATE "T" TIME "$", "^\\d{4}-\\d\\d-\\d\\d.\\d\\d:", .since = DRAFT_4},
    {"duration", "^P(" DURATION_DATE "(" DURATION_TIME ")?|" DURATION_TIME "|" AMOUNT "W)$",
     "^[+-]?[pP]", .since = DRAFT_2019},
    {"uuid", UUID(HEX, HEX), "^.{8}-.{4}-.{4}-.{4}-|^urn:", .since = DRAFT_2019},
    {"email", "^" EMAIL "$", "@", DRAFT_4, "^" ANY_EMAIL "$"},
    {"idn-email", "^" EMAIL "$", "@", DRAFT_7, "^" ANY_EMAIL "$"},
    {"hostname", "^" HOSTNAME "$", "^[^ :/@*]+$", .since = DRAFT_4},
    {"idn-hostname", "^(?!.*--)" HOSTNAME "$", "^[^ :/@*]+$", .since = DRAFT_7},
    {"ipv4", "^" IPV4 "$", "^\\d+(\\.\\d+){3}$", .since = DRAFT_4},
    {"ipv6", "^" IPV6 "$", "^[0-9a-fA-F]*:[0-9a-fA-F]*:", .since = DRAFT_4},
    {"uri", "^" URI "$", "^[a-zA-Z][a-zA-Z0-9+.-]*:", DRAFT_4, "^" ANY_URI "$"},
    {"iri", "^" URI "$", "^[a-zA-Z][a-zA-Z0-9+.-]*:", DRAFT_7, "^" ANY_URI "$"},
    {"json-pointer", "^" POINTER "$", "^(/|$)", .since = DRAFT_6},
    {"relative-json-pointer", .common = "^(0|[1-9]{1,4})(#|" POINTER ")$"},
    {"uri-reference", "^" URI_REFERENCE "$", .valid = "^" ANY_URI_REFERENCE "$"},
    {"iri-reference", "^" URI_REFERENCE "$", .valid = "^" ANY_URI_REFERENCE "$"},
    {"uri-template", .common = "^" URI_TEMPLATE "$"},
    {"regex", .common = "^" RE(RE_GROUP(RE(RE_GROUP(RE(RE_GROUP(RE(""))))))) "$"},

    /* OpenAPI's and Pydantic's */
    {"byte", .common = BASE64("[A-Za-z0-9+/]")},
    {"base64", .common = BASE64("[A-Za-z0-9+/]")},
    {"base64url", .common = BASE64("[A-Za-z0-9_-]")},
    {"uuid1", .common = UUID("1", "[89abAB]")},
    {"uuid3", .common = UUID("3", "[89abAB]")},
    {"uuid4", .common = UUID("4", "[89abAB]")},
    {"uuid5", .common = UUID("5", "[89abAB]")},
    {"uuid6", .common = UUID("6", "[89abAB]")},
    {"uuid7", .common = UUID("7", "[89abAB]")},
    {"uuid8", .common = UUID("8", "[89abAB]")},
    {"ipv4interface", .common = "^" IPV4 "/(3[0-2]|[12]?\\d)$"},
    {"ipv4network", .common = "^" IPV4_NETWORK "$"},
    {"ipvanyaddress", .common = "^(" IPV4 "|" IPV6 ")$"},
    {"fraction", .common = "^-?(0|[1-9]\\d{0,19})(/[1-9]\\d{0,19}|\\.\\d{1,20})?$"},
};

struct format_patterns formats_patterns(struct str name, enum draft draft)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (str_is(name, formats[i].name))
            return (struct format_patterns){
                .common = formats[i].common,
                .valid = formats[i].valid ? formats[i].valid : formats[i].common,
                .wide = draft >= formats[i].since ? formats[i].wide : NULL,
            };
    }
    return (struct format_patterns){0};
}
