// Package servers starts real, throwaway servers for tests, the demo and the benchmark.
//
// [StartShared] gives the PostgreSQL and MongoDB that a whole test run shares. A test that must
// configure, stop or kill a server starts its own with [StartPostgres], [StartMongo] or
// [StartPgBouncer], and a [PKI] if it wants TLS. Another kind of server needs a [Program], which
// says how to find or install it, and a [Launch], which says how to run it.
//
// Every server listens on loopback only, on a free port. It is stopped and its files are removed
// when it is closed, or else when the process that started it ends, however that happens.
package servers
