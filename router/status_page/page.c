#include "router/status_page/page.h"

#include <assert.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "common/base/buffer.h"

/* The files beside this one, which cmake/Embed.cmake compiles. */
extern const char page_html[], page_css[], page_js[];

/* Moves `*html` to the page up to and including `tag`, and puts `content` after it. */
static void fill_element(struct buffer *page, struct str *html, struct str tag, const char *content)
{
    size_t start = str_find(*html, tag);
    assert(start != STR_NOT_FOUND);
    buffer_append(page, str_take(*html, start + tag.length));
    buffer_append(page, str_from(content));
    *html = str_skip(*html, start + tag.length);
}

static void allow_only(struct buffer *policy, const char *directive, const char *content)
{
    unsigned char digest[SHA256_DIGEST_LENGTH], base64[2 * SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)content, strlen(content), digest);
    EVP_EncodeBlock(base64, digest, sizeof(digest));
    buffer_format(policy, "; %s 'sha256-%s'", directive, (const char *)base64);
}

void router_page_handle(void *context, struct http_exchange *exchange)
{
    (void)context;
    struct buffer policy = {0};
    /* With Trusted Types the browser refuses to parse a string as markup, whatever the script does.
     */
    buffer_append(&policy, STR("default-src 'none'; connect-src 'self'; img-src data:; "
                               "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                               "require-trusted-types-for 'script'"));
    allow_only(&policy, "style-src", page_css);
    allow_only(&policy, "script-src", page_js);
    http_add_header(exchange, "content-security-policy", buffer_str(&policy));
    http_add_header(exchange, "x-content-type-options", STR("nosniff"));
    http_add_header(exchange, "cache-control", STR("no-cache"));
    buffer_free(&policy);

    struct buffer page = {0};
    struct str html = str_from(page_html);
    fill_element(&page, &html, STR("<style>"), page_css);
    fill_element(&page, &html, STR("<script>"), page_js);
    buffer_append(&page, html);
    http_respond(exchange, 200, "text/html; charset=utf-8", buffer_str(&page));
    buffer_free(&page);
}
