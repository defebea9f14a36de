// Package upgrade tests that a database which the released version filled is migrated,
// and that all the work in it is then finished, once and in order.
//
// testdata/released.sql is a pg_dump of what testdata/fill left behind when it was built against
// the released commit. To make it again, run testdata/dump.sh from the root of the repository.
// The test itself needs neither that commit nor pg_dump.
package upgrade
