// Package admin shows what is stuck and why, and repairs it. The millrace command
// and package dashboard are both built on it, so a program can do all that they do.
//
// [Admin.Status] is cheap enough to call all the time: the backlog, the leader,
// consumers and sagas, read from the tables. [Status.Trouble] says what in it needs
// a person. [Admin.Doctor] looks further, at migrations, old transactions, the
// sequence, topics and WAL mode. [Admin.Find] follows one event id or key.
//
// The repairs of events and sagas are methods of the fields of an [Admin], which are the types of the
// packages that own the tables. They keep each key in order while relays and consumers run, and only
// change rows: a running relay, consumer or orchestrator does the work.
package admin
