/* Receives NVTX ranges through NVTX's public injection interface. Other NVTX calls do nothing. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "channel.h"

enum { CALLBACKS_TABLE = 1, CORE_MODULE = 1, DOMAINS_MODULE = 5 };
enum { ASCII_MESSAGE = 1, WIDE_MESSAGE, REGISTERED_MESSAGE };

struct attributes {
    uint8_t not_needed[32];
    int32_t message_type;
    const void *message;
};

struct callbacks {
    size_t size;
    int (*module_table)(int module, void ****table, unsigned *size);
};

static atomic_uint_fast64_t started_ranges;

/* Pushed ranges belong to a thread and a domain. Started ones belong to the process, by `id`. */
static uint64_t report(bool opens, const void *domain, uint64_t id, const char *text)
{
    static const struct wl_entry entry = {.name = "wlRange"};
    uint64_t arguments[WL_ARGUMENTS] = {opens, (uint64_t)domain, id};
    uint64_t depth = wl_request(&entry, arguments, text, text ? strlen(text) : 0);
    return id ? id : depth;
}

static uint64_t open_range(const void *domain, uint64_t id, const struct attributes *attributes)
{
    char narrow[1024] = "";
    int type = attributes && attributes->message ? attributes->message_type : 0;
    if (type == WIDE_MESSAGE)
        snprintf(narrow, sizeof narrow, "%ls", (const wchar_t *)attributes->message);
    bool is_text = type == ASCII_MESSAGE || type == REGISTERED_MESSAGE;
    return report(true, domain, id, is_text ? attributes->message : narrow);
}

static uint64_t push_in(const void *domain, const struct attributes *attributes)
{
    return open_range(domain, 0, attributes);
}
static uint64_t push(const struct attributes *attributes)
{
    return push_in(NULL, attributes);
}
static uint64_t push_text(const char *text)
{
    return report(true, NULL, 0, text);
}
static uint64_t pop_in(const void *domain)
{
    return report(false, domain, 0, NULL);
}
static uint64_t pop(void)
{
    return pop_in(NULL);
}
static uint64_t start_in(const void *domain, const struct attributes *attributes)
{
    return open_range(domain, ++started_ranges, attributes);
}
static uint64_t start(const struct attributes *attributes)
{
    return start_in(NULL, attributes);
}
static uint64_t start_text(const char *text)
{
    return report(true, NULL, ++started_ranges, text);
}
static void end_in(const void *domain, uint64_t id)
{
    if (id)
        report(false, domain, id, NULL);
}
static void end(uint64_t id)
{
    end_in(NULL, id);
}

static uint64_t push_wide(const wchar_t *text)
{
    return push(&(struct attributes){.message_type = WIDE_MESSAGE, .message = text});
}

static uint64_t start_wide(const wchar_t *text)
{
    return start(&(struct attributes){.message_type = WIDE_MESSAGE, .message = text});
}

/* A registered string's handle is its text. */
static char *register_text(const void *domain, const char *text)
{
    (void)domain;
    return strdup(text);
}

static const struct {
    int module;
    unsigned slot;
    void *function;
} HANDLERS[] = {
    {CORE_MODULE, 4, start},
    {CORE_MODULE, 5, start_text},
    {CORE_MODULE, 6, start_wide},
    {CORE_MODULE, 7, end},
    {CORE_MODULE, 8, push},
    {CORE_MODULE, 9, push_text},
    {CORE_MODULE, 10, push_wide},
    {CORE_MODULE, 11, pop},
    {DOMAINS_MODULE, 2, start_in},
    {DOMAINS_MODULE, 3, end_in},
    {DOMAINS_MODULE, 4, push_in},
    {DOMAINS_MODULE, 5, pop_in},
    {DOMAINS_MODULE, 10, register_text},
    {DOMAINS_MODULE, 12, strdup},
};

WL_EXPORT int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t))
{
    const struct callbacks *callbacks = export_table(CALLBACKS_TABLE);
    for (size_t i = 0; callbacks && i < sizeof HANDLERS / sizeof *HANDLERS; i++) {
        void ***table;
        unsigned size;
        if (callbacks->module_table(HANDLERS[i].module, &table, &size) && HANDLERS[i].slot <= size)
            *table[HANDLERS[i].slot] = HANDLERS[i].function;
    }
    return callbacks != NULL;
}
