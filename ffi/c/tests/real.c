/* SQLite and Lua at work on ndalloc, through the hooks that each has for an allocator. */
#include "check.h"
#include <lauxlib.h>
#include <lualib.h>
#include <ndalloc.h>
#include <sqlite3.h>

static void check_heap_was_used_and_is_empty(void) {
    ndalloc_stats stats;
    ndalloc_get_stats(&stats, sizeof stats);
    CHECK(stats.peak_live_bytes > 2 * MIB && stats.live_bytes == 0);
}

static void *sql_malloc(int size) { return ndalloc_malloc(size); }
static void *sql_realloc(void *block, int size) { return ndalloc_realloc(block, size); }
static int sql_size(void *block) { return (int)ndalloc_usable_size(block); }
static int sql_round(int size) { return size; }
static int sql_start(void *unused) { return (void)unused, SQLITE_OK; }

static int keep_answer(void *answer, int columns, char **values, char **names) {
    (void)columns, (void)names;
    return snprintf(answer, 64, "%s", values[0]) < 0;
}

static void sqlite_builds_indexes_and_survives_the_limit(void) {
    sqlite3_mem_methods methods = {sql_malloc, ndalloc_free, sql_realloc, sql_size, sql_round, sql_start, NULL, NULL};
    sqlite3 *db;
    char answer[64];
    CHECK(sqlite3_config(SQLITE_CONFIG_MALLOC, &methods) == SQLITE_OK);
    CHECK(sqlite3_open(":memory:", &db) == SQLITE_OK);
    const char *build = "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 40000)"
                        "  SELECT i, printf('%.*c', i % 200 + 1, 'x') AS text FROM n;"
                        "CREATE INDEX by_text ON t(text);"
                        "DELETE FROM t WHERE i % 2;"
                        "SELECT count(*) || ' ' || length(group_concat(text, '')) FROM t";
    CHECK(sqlite3_exec(db, build, keep_answer, answer, NULL) == SQLITE_OK && !strcmp(answer, "20000 2000000"));

    ndalloc_set_limit(64 * MIB);
    CHECK(sqlite3_exec(db, "SELECT randomblob(100000000)", NULL, NULL, NULL) == SQLITE_NOMEM);
    CHECK(sqlite3_exec(db, "PRAGMA integrity_check", keep_answer, answer, NULL) == SQLITE_OK && !strcmp(answer, "ok"));
    CHECK(sqlite3_close(db) == SQLITE_OK && sqlite3_shutdown() == SQLITE_OK);
    check_heap_was_used_and_is_empty();
}

static void *lua_allocate(void *unused, void *block, size_t old_size, size_t size) {
    (void)unused;
    if (size > 0) return ndalloc_realloc(block, size);
    ndalloc_free_sized(block, old_size);
    return NULL;
}

static void lua_collects_garbage_and_survives_the_limit(void) {
    lua_State *lua = lua_newstate(lua_allocate, NULL);
    luaL_openlibs(lua);
    ndalloc_set_limit(32 * MIB);
    const char *script = "local function tree(depth) return depth > 0 and {tree(depth - 1), tree(depth - 1)} or {} end\n"
                         "local function count(node) return node[1] and 1 + count(node[1]) + count(node[2]) or 1 end\n"
                         "local kept, total = tree(14), 0\n"
                         "local ok, why = pcall(function()\n"
                         "  local hog = {}\n"
                         "  for i = 1, 1e6 do hog[i] = ('x'):rep(i % 5000) .. i end\n"
                         "end)\n"
                         "for i = 1, 100 do total = total + count(tree(10)) end\n"
                         "return count(kept) .. ' ' .. total .. ' ' .. why";
    CHECK(luaL_dostring(lua, script) == LUA_OK);
    CHECK(!strcmp(lua_tostring(lua, -1), "32767 204700 not enough memory"));
    lua_close(lua);
    check_heap_was_used_and_is_empty();
}

RUN_TESTS(TEST(sqlite_builds_indexes_and_survives_the_limit), TEST(lua_collects_garbage_and_survives_the_limit))
